"""The book as HTML. Whatever came from a user or another service is escaped."""

from html import escape
from pathlib import Path
from string import Template

from meshctl.demo.bookshop.web import Json

_PAGE = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def render(book: Json) -> str:
    return _PAGE.substitute(
        account=_account(book["user"]),
        details_source=_source("details", book["details"]),
        details=_details(book["details"]),
        reviews_source=_source("reviews", book["reviews"]),
        reviews=_reviews(book["reviews"]),
    )


def _account(user: str) -> str:
    if user:
        return f"<span>Signed in as <b>{escape(user)}</b></span><button>Sign out</button>"
    return '<input name="user" aria-label="Name" placeholder="Any name; try ada" required><button>Sign in</button>'


def _source(service: str, answer: Json) -> str:
    version = escape(answer.get("version", "failed"))
    return f'<span class="source {version}">{service} {version} &middot; {answer["seconds"] * 1000:.0f} ms</span>'


def _failure(what: str, answer: Json) -> str:
    status = f"HTTP {answer['status']}" if answer["status"] else "No answer"
    reason = answer.get("error", "another service answered")  # A rule can send a call anywhere.
    return f'<p class="failure"><b>{what} are unavailable.</b><code>{status}: {escape(reason)}</code></p>'


def _details(answer: Json) -> str:
    if "facts" not in answer:
        return _failure("Details", answer)
    rows = (f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in answer["facts"].items())
    return f"<dl>{''.join(rows)}</dl>"


def _reviews(answer: Json) -> str:
    if "reviews" not in answer:
        return _failure("Reviews", answer)
    ratings = answer.get("ratings")
    stars = ratings.get("stars", {}) if ratings else {}
    quotes = "".join(
        f"<blockquote><p>{escape(text)}</p><cite>{escape(reader)}</cite>"
        f"{_stars(stars[reader], answer['version']) if reader in stars else ''}</blockquote>"
        for reader, text in answer["reviews"].items()
    )
    return quotes + (_failure("Ratings", ratings) if ratings and not stars else "")


def _stars(count: int, version: str) -> str:
    symbols = "&#9733;" * count + "&#9734;" * (5 - count)
    return f'<span class="stars {escape(version)}" role="img" aria-label="{count} of 5 stars">{symbols}</span>'
