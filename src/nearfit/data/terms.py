"""From a formula's text to its terms, as from a*b to a + b + a:b.

formulaic reads the operators. They are applied here, where their work can be counted: formulaic would go through all
26¹⁰ products of (a + … + z)**10 before anything could see that there are too many.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nearfit.data.expressions import (
    MOST_CHARACTERS,
    MOST_NESTING,
    name_of,
    names_in,
    too_deep,
    with_aliases,
    with_backticks,
)

MOST_TERMS, MOST_FACTORS = 5000, 30  # in a formula, and in a term
_MOST_TOKENS, _MOST_STEPS = 20_000, 300_000
_KINDS = {"name": "lookup", "python": "python", "value": "literal"}


class Factor(NamedTuple):
    text: str
    kind: str  # "lookup" for a column's name, "python" for an expression, or "literal"

    @property
    def names(self) -> dict[str, bool]:
        """As `names_in`."""
        return names_in(self.text) if self.kind == "python" else {self.text: True} if self.kind == "lookup" else {}


Term = tuple[Factor, ...]
Terms = tuple[Term, ...]
_Sum = dict[frozenset[Factor], Term]  # a:b and b:a are one term
ONE = (Factor("1", "literal"),)


def plain_words(problem: Exception) -> str:
    """formulaic's messages have colours, and quote the whole formula."""
    words = re.sub(r"\x1b\[[\d;]*m", "", with_backticks(str(problem))).replace("\n\n", " ")
    return words if len(words) <= 500 else words[:500] + "…"


def too_many_terms() -> ValueError:
    return ValueError(
        f"the formula has over {MOST_TERMS:,} terms, the most that can be fitted; use fewer interactions or levels"
    )


def check_size(terms: Iterable[Term]) -> None:
    for count, term in enumerate(terms, 1):
        if count > MOST_TERMS:
            raise too_many_terms()
        if len(term) > MOST_FACTORS:
            raise ValueError(f"a term of a formula may have at most {MOST_FACTORS} factors")


def _sum_of(terms: Iterable[Term]) -> _Sum:
    return {frozenset(term): term for term in terms}


@dataclass
class _Expansion:
    others: Sequence[str]  # the columns that a dot stands for
    steps: int = 0

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MOST_STEPS:
            raise ValueError(f"the formula takes over {_MOST_STEPS:,} steps to multiply out; write it more plainly")

    def _add(self, left: _Sum, right: _Sum) -> _Sum:
        """In place, or a long sum would be copied at each of its terms."""
        self._spend(len(right))
        left.update({key: term for key, term in right.items() if key not in left})
        if len(left) > MOST_TERMS:
            raise too_many_terms()
        return left

    def _multiply(self, left: _Sum, right: _Sum) -> _Sum:
        products: _Sum = {}
        for key, term in left.items():
            self._spend(len(right))
            for other_key, other in right.items():
                if (both := key | other_key) not in products:
                    products[both] = tuple(dict.fromkeys(term + other))
            if len(products) > MOST_TERMS:
                raise too_many_terms()
        check_size(products.values())
        return products

    def _power(self, base: _Sum, exponent: Any) -> _Sum:
        if not re.fullmatch("[1-9][0-9]{0,8}", getattr(exponent, "token", "")):
            raise ValueError("cannot read the formula: a power must be a positive whole number; or use I(x**0.5)")
        result = base
        for _ in range(min(int(exponent.token), len(base)) - 1):  # further powers add nothing
            result = self._multiply(result, base)
        return result

    def _nest(self, outer: _Sum, inner: _Sum) -> _Sum:
        self._spend(len(outer))
        common = tuple(dict.fromkeys(itertools.chain.from_iterable(outer.values())))
        return self._add(outer, self._multiply(_sum_of([common]), inner))

    def _apply(self, symbol: str, left: _Sum, operand: Any) -> _Sum:
        if symbol in ("**", "^"):
            return self._power(left, operand)
        right = self.of(operand)
        match symbol:
            case "+":
                return self._add(left, right)
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case ":":
                return self._multiply(left, right)
            case "*":
                products = self._multiply(left, right)
                return self._add(self._add(left, right), products)
        return self._nest(left, right) if symbol == "/" else self._nest(right, left)

    def of(self, node: Any) -> _Sum:
        """Of a token or a tree. A sum is a tree as deep as it is long, so the left side is followed in a loop."""
        pending = []
        while len(getattr(node, "args", ())) == 2:
            pending.append(node)
            node = node.args[0]
        if not hasattr(node, "args"):
            kind = _KINDS[node.kind.value]
            terms = _sum_of([(Factor(name_of(node.token) if kind == "lookup" else with_backticks(node.token), kind),)])
        elif node.operator.symbol == ".":
            self._spend(2 * len(self.others))
            terms = self._add({}, _sum_of((Factor(name, "lookup"),) for name in self.others))
        else:
            terms = self.of(node.args[0]) if node.operator.symbol == "+" else {}
        for step in reversed(pending):
            terms = self._apply(step.operator.symbol, terms, step.args[1])
        return terms


def _tree(text: str) -> Any:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"a formula may have at most {MOST_CHARACTERS:,} characters")
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    try:
        tokens = list(parser.get_tokens(with_aliases(text)))
        symbols = [token.token for token in tokens if token.kind.value in ("context", "operator")]
        depths = itertools.accumulate((symbol in ("(", "[")) - (symbol in (")", "]")) for symbol in symbols)
        if max(*depths, symbols.count("**") + symbols.count("^"), 0) > MOST_NESTING:  # a**b**c nests too
            raise too_deep()
        if len(tokens) > _MOST_TOKENS:
            raise ValueError(f"a formula may have at most {_MOST_TOKENS:,} names, numbers, operators and brackets")
        return parser.get_ast_from_tokens(tokens, context={})
    except (RecursionError, MemoryError):
        raise too_deep() from None
    except (FormulaicError, SyntaxError, LookupError) as problem:
        raise ValueError(f"cannot read the formula: {plain_words(problem)}") from None


def _in_order(terms: _Sum) -> Terms:
    """By the number of factors, which does not count a number such as that in 2:x."""
    variables = {term: frozenset(factor for factor in term if factor.kind != "literal") for term in terms.values()}
    literals = [factor.text for term in variables for factor in term if factor.kind == "literal"]
    if (
        not all(re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text) for text in literals)
        or any(term != ONE and not each for term, each in variables.items())
        or len(set(variables.values())) < len(variables)
    ):
        raise ValueError("cannot read the formula: a constant is no term; put arithmetic in I(...), as in I(2*x)")
    return tuple(sorted(variables, key=lambda term: len(variables[term])))


def sides_of(text: str, columns: Sequence[str]) -> tuple[Terms, Terms]:
    """The terms before and after the ~. A dot stands for those `columns` that are not before it."""
    tree = _tree(text)
    if len(getattr(tree, "args", ())) != 2 or tree.operator.symbol != "~":
        raise ValueError(f'a formula has one response, a ~ and its terms, as in "y ~ a + b", unlike {text[:200]!r}')
    left = _in_order(_Expansion(columns).of(tree.args[0]))
    used = {name for term in left for factor in term for name, is_value in factor.names.items() if is_value}
    return left, _in_order(_Expansion([name for name in columns if name not in used]).of(tree.args[1]))
