"""One HTML page that needs no network. Python computes every number on it; its script only draws them."""

import base64
import hashlib
import json
import os
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from nearfit.core.files import replacing
from nearfit.core.fit import Fit
from nearfit.core.warnings import collected_warnings
from nearfit.report.page import sections
from nearfit.report.page.scene import scenes_of
from nearfit.report.words import Band
from nearfit.version import __version__
from nearfit.workflows.groups import Groups


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    """How a Content-Security-Policy names one inline script or style, and so forbids any other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _inert(data: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def write_page(fitted: Fit | Groups, path: str | os.PathLike[str], band: Band | None = None) -> None:
    band, style, script = band or Band(), _asset("page.css"), _asset("chart.js") + _asset("explorer.js")
    # The fit has had its own warnings, and the slider's ends are bad fits on purpose.
    with replacing(Path(path)) as draft, collected_warnings():
        scenes = scenes_of(fitted, band)
        page = Template(_asset("page.html")).substitute(
            title=escape(sections.title(fitted)),
            subtitle=escape(sections.subtitle(fitted)),
            overview=sections.overview(fitted, band, bool(scenes)),
            explorer=_asset("explorer.html") if scenes else "",
            summary=sections.summary(fitted, band),
            diagnostics=sections.diagnostics(fitted, scenes),
            disclosure=escape(sections.disclosure(fitted)),
            version=__version__,
            scenes=_inert(scenes),
            style=style,
            script=script,
            allowed_style=_allowed(style),
            allowed_script=_allowed(script),
        )
        draft.write_text(page, encoding="utf-8", newline="\n")
