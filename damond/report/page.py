"""One self-contained HTML page. Call `require_html` before the work, and the rest after it."""

import base64
import hashlib
import io
import re
from collections.abc import Callable

lazy import jinja2
lazy import matplotlib.style
lazy from markupsafe import Markup
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from damond import extras, units
from damond.output import OutputKind
from damond.text import printable

BLUE, ORANGE, GREEN, PURPLE, RED = "#0072b2", "#d97a00", "#00875f", "#a8538b", "#d1241f"
INK, GREY = "#1c2430", "#6b7683"

# Backticks inside a word or a path are a part of someone's name for it.
_CODE = re.compile(r"(?<![^\s(])`([\w -]+)`(?![^\s.,:;)])")
_STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "damond",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
}


def require_html() -> None:
    extras.require("--html", "jinja2", "matplotlib")


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def chart(draw: Callable[[Axes], object], width: float = 7.0, height: float = 3.6) -> str:
    """Let `draw` fill one pair of axes, of a size in inches. Returns the `src` of an image."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((width, height), layout="constrained")
        axes = figure.add_subplot()
        axes.set_prop_cycle(color=[BLUE, ORANGE, GREEN, PURPLE, RED, GREY])
        draw(axes)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", image.getvalue())


def page_of(command: str) -> OutputKind:
    """The pages that a command writes. Their titles begin with its name."""
    title = f'<link rel="icon" href="data:,">\n<title>{command}'.encode()
    return OutputKind(f"an earlier page of `{command}`", lambda file: title in file.read(1024))


def _prose(text: str) -> Markup:
    """A sentence, with what a terminal shows in backticks as code. All of it is escaped."""
    return Markup(_CODE.sub(r"<code>\1</code>", Markup.escape(printable(text))))


def render(template: str, title: str, script: str | None = None, **context: object) -> bytes:
    """Fill a template that extends `page.html`. `script` names the one script that may run."""
    loader = jinja2.PackageLoader("damond.report")
    pages = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(
        size=units.format_size,
        share=units.format_share,
        printable=printable,
        prose=_prose,
    )
    code = loader.get_source(pages, script)[0] if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = pages.get_template(template).render(
        context, title=title, script=Markup(code), script_digest=digest
    )
    return page.encode(errors="backslashreplace")
