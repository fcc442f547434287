"""A view's narrative as text for a terminal, and as HTML for a notebook or report."""

import textwrap
from html import escape

from sbcray.results.narrative import Narrative, Point
from sbcray.results.view import View

_WIDTH = 100
_MOST_PRIOR_LINES = 20
_COLOURS = {"pass": "#007a5a", "fail": "#c04e00", "inconclusive": "#767676"}


def as_text(view: View) -> str:
    story = Narrative.of(view)

    def wrapped(text: str, indent: int, hanging: int = 0) -> str:
        return textwrap.fill(
            text,
            _WIDTH,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hanging),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def point_lines(point: Point) -> list[str]:
        heading = f"  {point.subject}  {point.sentence}".rstrip()
        return [heading, *(wrapped(note, 6, 2) for note in point.notes)]

    remarks = [wrapped(remark, 2) for remark in story.remarks]
    head = [f"{story.status.upper()}: {story.headline}", *(wrapped(c, 2) for c in story.cautions)]
    blocks = [head, *map(point_lines, story.diagnoses)]
    if story.diagnoses and remarks:
        blocks.append([])
    blocks[-1] += remarks
    blocks += [[count, *(f"  {note}" for note in notes)] for count, notes in story.fits]
    if story.prior:
        lines = [f"  {line}" for line in story.prior.splitlines()]
        rest = ["  ... results.prior has the rest."] if len(lines) > _MOST_PRIOR_LINES else []
        blocks.append(["The prior that was checked:", *lines[:_MOST_PRIOR_LINES], *rest])
    return "\n\n".join("\n".join(block) for block in blocks)


def as_html(view: View) -> str:
    story = Narrative.of(view)

    def items(texts: list[str]) -> str:
        listed = "".join(f"<li>{escape(text)}</li>" for text in texts)
        return f"<ul>{listed}</ul>" if texts else ""

    colour = _COLOURS[story.status]
    parts = [
        f'<p><strong style="color:{colour}">{story.status.upper()}</strong>: '
        f"{escape(story.headline)}</p>",
        *(f"<p>{escape(caution)}</p>" for caution in story.cautions),
        *(
            f"<p><strong>{escape(point.subject)}</strong> <code>{escape(point.sentence)}</code><br>"
            f"{escape(' '.join(point.notes))}</p>"
            for point in story.diagnoses
        ),
        *(f"<p>{escape(remark)}</p>" for remark in story.remarks),
        *(f"<p>{escape(count)}</p>{items(notes)}" for count, notes in story.fits),
    ]
    if story.prior:
        parts.append(
            "<details><summary>The prior that was checked</summary>"
            f"<pre>{escape(story.prior)}</pre></details>"
        )
    # The classes keep a notebook from typesetting a label that holds dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:4px solid {colour};'
        f'padding-left:1em;overflow-wrap:anywhere">{"".join(parts)}</div>'
    )
