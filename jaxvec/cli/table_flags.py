"""The flags of every command that reads a corpus, which may be a table or a log."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from cyclopts import Parameter

from jaxvec.core.errors import InputError
from jaxvec.text.stream import Source
from jaxvec.text.tables.columns import Pairs, Texts
from jaxvec.text.tables.sessions import Sessions
from jaxvec.text.tables.times import DateOrder

LabelSeparator = Annotated[
    str | None, Parameter(help="Label delimiter within a cell. With '', a cell is always one label.")
]


_GROUP = "Tables (a column is a name, or a number from 1)"


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class TableSyntax:
    separator: Annotated[str | None, Parameter(help="Cell delimiter. Default: auto-detected.")] = None
    header: Annotated[
        bool | None, Parameter(help="Whether the first row names the columns.", negative="--no-header")
    ] = None

    def get_keywords(self) -> dict[str, Any]:
        r"""Return the keywords for `Texts` or `Sessions`. A tab is hard to type, so `\t` denotes it."""
        return {"separator": "\t" if self.separator == r"\t" else self.separator, "header": self.header}


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class Columns(TableSyntax):
    text_column: Annotated[str | None, Parameter(help="The text. 0 takes whole lines as plain text.")] = None
    item_column: Annotated[str | None, Parameter(help="In a log, each event's item.")] = None
    session_column: Annotated[
        tuple[str, ...] | None, Parameter(help="In a log, each event's session or user; may be repeated.")
    ] = None
    time_column: Annotated[str | None, Parameter(help="In a log, each event's time.")] = None
    gap: Annotated[str | None, Parameter(help="In a log, the pause that ends a session, such as 30m.")] = None
    since: Annotated[str | None, Parameter(help="In a log, keep the events from this time on.")] = None
    until: Annotated[str | None, Parameter(help="In a log, keep the events before this time.")] = None
    date_order: Annotated[DateOrder | None, Parameter(help="In a log, the order of a date's fields.")] = None
    word_column: Annotated[str | None, Parameter(help="In pairs or edges, the word that predicts.")] = None
    context_column: Annotated[str | None, Parameter(help="In pairs or edges, the predicted context.")] = None
    weight_column: Annotated[str | None, Parameter(help="In pairs or edges, each row's weight.")] = None
    baskets: Annotated[bool, Parameter(help="Each cell of a row is an item.", show_default=False)] = False

    def create_source(self, corpus: tuple[str, ...], tag_column: str | None = None) -> Source:
        if self == Columns() and not tag_column:
            return corpus
        pair_columns = self.word_column, self.context_column, self.weight_column
        if any(pair_columns):
            other_flags = replace(self, word_column=None, context_column=None, weight_column=None)
            if tag_column or other_flags != Columns(separator=self.separator, header=self.header):
                raise InputError("pairs take only --word-column, --context-column and --weight-column")
            return Pairs(corpus, *pair_columns, **self.get_keywords())
        times: dict[str, Any] = {
            "gap": self.gap,
            "since": self.since,
            "until": self.until,
            "date_order": self.date_order,
        }
        if self.item_column and self.session_column and not (self.text_column or tag_column or self.baskets):
            return Sessions(
                corpus,
                self.item_column,
                self.session_column,
                self.time_column,
                **times,
                **self.get_keywords(),
            )
        if self.item_column or self.session_column or self.time_column or any(times.values()):
            raise InputError("a log needs both --item-column and --session-column, and has no text or tags")
        return Texts(corpus, self.text_column, tag_column, baskets=self.baskets, **self.get_keywords())
