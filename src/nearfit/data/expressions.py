"""The Python expressions inside a formula: which names they use, and whether they are safe to run from a file."""

import ast
import contextlib
import functools
import math
import re
from collections.abc import Collection, Container, Iterator
from typing import NamedTuple

import numpy as np

MOST_CHARACTERS, MOST_NESTING = 100_000, 200

_TRANSFORMS = "center", "scale", "standardize", "poly", "bs", "cr", "cc", "cs"  # these take options after their data
_CODINGS = frozenset(
    {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
    | {f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")}
)
_NUMPY = """abs sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh hypot radians degrees floor ceil round minimum maximum clip where"""
_ARITHMETIC = frozenset({"log", "log2", "log10", "exp", "exp2", "exp10"} | {f"np.{name}" for name in _NUMPY.split()})
_CONSTANTS = "np.pi", "np.e"
_LOGIC = ast.Compare, ast.Invert, ast.BitAnd, ast.BitOr, ast.BitXor
_STRING = r""" "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? """  # even one left open, or the search would be quadratic
_IN_BACKTICKS = re.compile(rf"({_STRING}) | `([^`]*)`", re.VERBOSE)
_IN_Q = re.compile(rf"({_STRING}) | (?<![\w.]) Q\( ({_STRING}) \)", re.VERBOSE)
_ALIAS = re.compile(r"_quoted_((?:[0-9a-f]{2})*)_")


def too_deep() -> ValueError:
    return ValueError(f"a formula may nest at most {MOST_NESTING} brackets or operations")


def _tree(code: str) -> ast.expr:
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (RecursionError, MemoryError):  # the second is how the parser says that its stack is full
        raise too_deep() from None
    except SyntaxError as problem:
        raise ValueError(f"cannot read the formula: {problem.msg} in {with_backticks(code)[:80]!r}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MOST_NESTING + 2):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise too_deep()


def _alias(name: str) -> str:
    """An identifier that no other name gets. formulaic's own would be the same for `CD4+` and `CD4-`."""
    return f" _quoted_{name.encode().hex()}_ "


def name_of(identifier: str) -> str:
    """That which an alias stands for. Any other identifier stands for itself."""
    match = _ALIAS.fullmatch(identifier)
    return bytes.fromhex(match[1]).decode(errors="replace") if match else identifier


def with_aliases(text: str) -> str:
    return _IN_BACKTICKS.sub(lambda match: match[1] or _alias(match[2]), text)


def with_backticks(text: str) -> str:
    """The reverse of `with_aliases`."""
    return _ALIAS.sub(lambda match: f"`{name_of(match[0])}`", text)


def _summands(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return "left", "right"
        case ast.UnaryOp(ast.USub()):
            return ("operand",)
    return ()


def _may_be_truth(node: ast.AST) -> bool:
    return not _summands(node) and any(
        isinstance(each, _LOGIC) or getattr(each, "attr", None) in ("isin", "between") for each in ast.walk(node)
    )


def _with_truths_counted(code: str) -> str:
    """As in R, (a > 0) + (b > 0) may be 2. To NumPy that sum means "or", and to pandas a minus means "not"."""
    tree = _tree(code)
    truths = [(node, side) for node in ast.walk(tree) for side in _summands(node) if _may_be_truth(getattr(node, side))]
    for node, side in truths:
        setattr(node, side, ast.BinOp(ast.Constant(1), ast.Mult(), getattr(node, side)))
    try:
        return ast.unparse(tree) if truths else code
    except RecursionError:
        raise too_deep() from None


@functools.lru_cache(maxsize=256)
def code_of(expression: str) -> str:
    """What is checked and run. Q("a name") is the same as `a name`.

    Not even its strings hold a backtick, which formulaic might take for the start of a name, and rewrite.
    """
    code = _IN_Q.sub(lambda match: match[1] or _alias(ast.literal_eval(_tree(match[2]))), with_aliases(expression))
    return _with_truths_counted(code).replace("`", r"\x60").strip()


@functools.lru_cache(maxsize=256)
def _parsed(expression: str) -> ast.expr:
    return _tree(code_of(expression))


def _bare_codings(node: ast.AST) -> list[ast.expr]:
    """Such as the Sum of C(site, Sum). Anywhere else, that name is a column's."""
    match node:
        case ast.Call(ast.Name("C"), [_, *arguments], keywords):
            options = [*arguments, *(each.value for each in keywords)]
            return [each for each in options if isinstance(each, ast.Name) and each.id in _CODINGS]
    return []


def _identifiers(node: ast.AST, are_values: bool) -> Iterator[tuple[str, bool]]:
    if isinstance(node, ast.Name):
        yield node.id, are_values
        return
    codings = set(_bare_codings(node))
    for child in ast.iter_child_nodes(node):
        called = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)
        module = isinstance(node, ast.Attribute) and isinstance(child, ast.Name) and child.id in ("np", "contr")
        part = child.value if isinstance(child, ast.keyword) else child
        yield from _identifiers(part, not (called or module or part in codings))


def is_category_of(expression: str, column: str) -> bool:
    """Whether the expression is C(column), with any options."""
    spellings = column, f"`{column}`", f"Q({column!r})"
    return expression.startswith(tuple(f"C({name}{end}" for name in spellings for end in ",)"))


def names_in(expression: str) -> dict[str, bool]:
    """Each name, and whether it stands for a value, as a column does, rather than for a function or a module."""
    names: dict[str, bool] = {}
    for identifier, is_value in _identifiers(_parsed(expression), True):
        name = name_of(identifier)
        names[name] = names.get(name, False) or is_value
    return names


def values_in(expression: str, columns: Container[str]) -> dict[str, str]:
    """The identifiers in its code that stand for values, each with its name."""
    uses = dict.fromkeys(_identifiers(_parsed(expression), True))
    values = {each: name_of(each) for each, is_value in uses if is_value}
    if both := [each for each in values if (each, False) in uses and each in columns]:
        raise ValueError(f"{both[0]} is both a column and a function there; write the column as `{both[0]}`")
    return values


def _whole_bits(node: ast.AST) -> float:
    """A bound on log₂ of the value if it may be one of Python's own integers, which grow without limit; else NaN."""
    match node:
        case ast.Constant(int(value)):
            return math.log2(max(value, 1))
        case ast.Compare():
            return 0
        case ast.UnaryOp(_, inner) | ast.Call(ast.Name("I"), [inner]):
            return _whole_bits(inner) + isinstance(getattr(node, "op", None), ast.Invert)
        case ast.BinOp(left, ast.Pow(), right):
            return float(_whole_bits(left) * 2 ** min(_whole_bits(right), 64))
        case ast.BinOp(left, ast.Mult(), right):
            return _whole_bits(left) + _whole_bits(right)
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.Div):
            with np.errstate(invalid="ignore"):
                return float(np.logaddexp2(_whole_bits(left), _whole_bits(right)))
    return math.nan


class _Grammar(NamedTuple):
    """Each method yields the parts of an expression that do not belong in its place.

    Text and lists are kept away from arithmetic, where a product would repeat them without end.
    """

    columns: Collection[str]
    texts: Collection[str]  # those of the columns that hold text

    def _column(self, node: ast.expr) -> str | None:
        name = name_of(node.id) if isinstance(node, ast.Name) else None
        return name if name in self.columns else None

    def factor(self, node: ast.expr) -> Iterator[ast.expr]:
        match node:
            case ast.Call(ast.Name("C"), [data, *_]):
                yield from self.value(data)
                yield from self.options(node, 1, depth=2)
            case _:
                yield from self.value(node)

    def value(self, node: ast.expr) -> Iterator[ast.expr]:
        match node:
            case ast.Call(ast.Name("I"), [inner], []):
                yield from self.value(inner)
            case _ if self._column(node) is None:
                yield from self.number(node)

    def number(self, node: ast.expr) -> Iterator[ast.expr]:
        parts: list[ast.expr] = []
        match node:
            case _ if _whole_bits(node) >= 63:
                yield node
            case _ if (column := self._column(node)) is not None:
                yield from [node] * (column in self.texts)
            case ast.Constant(int() | float()):
                pass
            case ast.Attribute() if ast.unparse(node) in _CONSTANTS:
                pass
            case ast.UnaryOp(_, operand) | ast.Call(ast.Name("I"), [operand], []):
                parts = [operand]
            case ast.BinOp(left, operator, right) if not isinstance(operator, ast.LShift | ast.MatMult):
                parts = [left, right]
            case ast.Compare(left, [_], [right]):
                for side in left, right:
                    yield from () if isinstance(side, ast.Constant) else self.value(side)
            case ast.Call(function, arguments, keywords) if ast.unparse(function) in _ARITHMETIC:
                parts = [*arguments, *(each.value for each in keywords)]
            case ast.Call(ast.Name(name), [data, *_]) if name in _TRANSFORMS:
                parts = [data]
                yield from self.options(node, 1, depth=1)
            case _:
                yield node.func if isinstance(node, ast.Call) else node
        for part in parts:
            yield from self.number(part)

    def options(self, call: ast.Call, first: int, depth: int) -> Iterator[ast.expr]:
        """The arguments from the `first` on, in which lists may nest to that `depth`."""
        if any(each.arg is None or each.arg.startswith("_") for each in call.keywords):
            yield call
        for each in *call.args[first:], *(each.value for each in call.keywords):
            yield from self.option(each, depth)

    def option(self, node: ast.expr, depth: int) -> Iterator[ast.expr]:
        match node:
            case ast.List(items) | ast.Tuple(items) if depth:
                for item in items:
                    yield from self.option(item, depth - 1)
            case ast.Call(function) if ast.unparse(function) in _CODINGS:
                yield from self.options(node, 0, depth=1)
            case ast.Constant():
                pass
            case _ if ast.unparse(node) not in _CODINGS:
                yield from self.number(node)


def check_listed(expression: str, columns: Collection[str], texts: Collection[str] = ()) -> None:
    """Refuse an expression that could do anything but compute a term from the columns, of which some hold `texts`."""
    fault: str | None = expression
    if len(expression) <= MOST_CHARACTERS:
        with contextlib.suppress(ValueError):
            fault = next(map(ast.unparse, _Grammar(columns, texts).factor(_parsed(expression))), None)
    if fault is not None:
        raise ValueError(
            f"the formula uses {with_backticks(fault)[:80]!r}, but a saved one may hold only columns, numbers, "
            "arithmetic and listed functions such as np.log, C, center, poly and bs; compute that term as a column of "
            "its own"
        )
