"""The Python expressions inside a formula: which names they use, and whether they are safe to run from a file."""

import ast
import re
from collections.abc import Collection, Iterator

_TRANSFORMS = "I C Q center scale standardize poly bs cr cc cs log log2 log10 exp exp2 exp10"
_CODINGS = "Treatment Sum Helmert Diff Poly contr.treatment contr.sum contr.helmert contr.diff contr.poly contr.SAS"
_NUMPY = """abs sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh hypot radians degrees floor ceil round minimum maximum clip where"""
FUNCTIONS = frozenset([*_TRANSFORMS.split(), *_CODINGS.split(), *(f"np.{name}" for name in _NUMPY.split())])
_CONTRASTS = "Treatment", "Helmert"  # may be passed to C without a call
_CONSTANTS = "np.pi", "np.e"
_BASES, _MOST_COLUMNS = ("poly", "bs", "cr", "cc", "cs"), 200
_MOST_CHARACTERS = 2000
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]*)`""")


def _parsed(expression: str) -> ast.expr:
    """`a name` in backticks is the same as Q("a name")."""
    return ast.parse(_QUOTED.sub(lambda match: match[1] or f"Q({match[2]!r})", expression).strip(), mode="eval").body


def _quoted_name(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


def _names(node: ast.AST, are_values: bool) -> Iterator[tuple[str, bool]]:
    if (name := node.id if isinstance(node, ast.Name) else _quoted_name(node)) is not None:
        yield name, are_values and not (isinstance(node, ast.Name) and name in _CONTRASTS)
        return
    for child in ast.iter_child_nodes(node):
        called = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name)
        module = isinstance(node, ast.Attribute) and isinstance(child, ast.Name) and child.id in ("np", "contr")
        yield from _names(child, not (called or module))


def is_category_of(expression: str, column: str) -> bool:
    """Whether the expression is C(column), with any options."""
    return bool(re.match(rf"C\(`?{re.escape(column)}`?[,)]", expression))


def names_in(expression: str) -> dict[str, bool]:
    """Each name, and whether it stands for a value, as a column does, rather than for a function or a module."""
    names: dict[str, bool] = {}
    for name, is_value in _names(_parsed(expression), True):
        names[name] = names.get(name, False) or is_value
    return names


def _fault(node: ast.AST, columns: Collection[str], is_argument: bool = False) -> str | None:
    """The first part that is not arithmetic on columns and numbers, or a call of a listed function."""

    def first(nodes: list[ast.expr], are_arguments: bool = False) -> str | None:
        return next(filter(None, (_fault(each, columns, are_arguments) for each in nodes)), None)

    match node:
        case ast.Name(name) if name in columns:
            return None
        case ast.Call() if _quoted_name(node) in columns:
            return None
        case ast.Attribute() if ast.unparse(node) in _CONSTANTS or (is_argument and ast.unparse(node) in FUNCTIONS):
            return None
        case ast.Name(name) if is_argument and name in FUNCTIONS:
            return None
        case ast.Constant(value) if is_argument or isinstance(value, int | float):
            return None
        case ast.List(items) | ast.Tuple(items) if is_argument:
            return first(items, True)
        case ast.UnaryOp(_, operand):
            return first([operand])
        case ast.BinOp(left, operator, right) if _is_quick(node, operator):
            return first([left, right])
        case ast.Compare(left, _, others):
            return first([left, *others], True)
        case ast.Call(function, arguments, keywords) if (name := ast.unparse(function)) in FUNCTIONS - {"Q"}:
            sizes = [*arguments[1:], *(each.value for each in keywords if each.arg in ("df", "degree"))]
            is_hidden = any(each.arg is None or each.arg.startswith("_") for each in keywords)
            if is_hidden or (name in _BASES and not all(map(_is_modest, sizes))):
                return ast.unparse(node)
            takes_text = name != "I" and not name.startswith("np.")  # which a product could repeat without end
            return first([*arguments, *(each.value for each in keywords)], takes_text)
    return ast.unparse(node.func if isinstance(node, ast.Call) else node)


def _is_quick(node: ast.BinOp, operator: ast.operator) -> bool:
    """Python would work out a power or a shift of whole numbers, however long it took."""
    if not isinstance(operator, ast.Pow):
        return not isinstance(operator, ast.LShift | ast.MatMult)
    return any(is_value for _, is_value in _names(node, True)) or (_is_modest(node.left) and _is_modest(node.right))


def _is_modest(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float) and node.value <= _MOST_COLUMNS


def check_listed(expression: str, columns: Collection[str]) -> None:
    """Refuse an expression that could do anything but compute a term from the columns."""
    try:
        fault = _fault(_parsed(expression), columns) if len(expression) <= _MOST_CHARACTERS else expression
    except (SyntaxError, RecursionError, ValueError):
        fault = expression
    if fault is not None:
        raise ValueError(
            f"the formula uses {fault[:80]!r}, but a saved one may hold only columns, numbers, arithmetic and listed "
            "functions such as np.log, C, center, poly and bs; compute that term as a column of its own"
        )
