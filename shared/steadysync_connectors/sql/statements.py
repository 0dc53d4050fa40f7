"""The statements that read a table or a query, for SQLAlchemy to write in each dialect."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import quoted_name

from steadysync_connectors.postgres.sql import subquery, table_parts
from steadysync_connectors.sql.database import Field
from steadysync_connectors.sql.options import SqlOptions

Select = sa.Select[Any]


def describing(options: SqlOptions, invisible: Sequence[str] = ()) -> Select:
    return sa.select(sa.text("*"), *map(_column, invisible)).select_from(_relation(options)).where(sa.false()).limit(0)


def all_rows(options: SqlOptions, fields: Sequence[Field]) -> Select:
    """In the order of the key, so that rows which share one are neighbours."""
    return sa.select(*map(_selected, fields)).select_from(_relation(options)).order_by(*map(_column, options.key))


def changed_rows(options: SqlOptions, fields: Sequence[Field], after: object, blank_below: str | None) -> Select:
    cursor = _column(options.cursor or "")
    blank = [cursor < sa.literal(blank_below)] if blank_below else []
    return all_rows(options, fields).where(sa.or_(cursor > sa.literal(after), cursor.is_(None), *blank))


def rows_by_key(options: SqlOptions, fields: Sequence[Field], keys: Sequence[Sequence[object]]) -> Select:
    columns = [*map(_column, options.key)]
    if len(columns) == 1:
        return all_rows(options, fields).where(columns[0].in_([sa.literal(key[0]) for key in keys]))
    tests = (sa.and_(*(column == sa.literal(part) for column, part in zip(columns, key, strict=True))) for key in keys)
    return all_rows(options, fields).where(sa.or_(*tests))


def rows_by_text(options: SqlOptions, fields: Sequence[Field], names: Sequence[str], text: str, most: int) -> Select:
    tests = (sa.func.lower(_column(name)) == sa.literal(text.lower()) for name in names)
    return all_rows(options, fields).where(sa.or_(*tests)).limit(most)


def reached(options: SqlOptions, value: object) -> Select:
    """It has a row if some cursor value is at least this one."""
    cursor = _column(options.cursor or "")
    return sa.select(cursor).select_from(_relation(options)).where(cursor >= sa.literal(value)).limit(1)


def _selected(field: Field) -> sa.ColumnElement[Any]:
    column = _column(field.name)
    if field.read_as == "text":
        return sa.cast(column, sa.String).label(None)
    # MySQL 5.7 cannot cast to a double.
    return column + sa.literal_column("0e0") if field.read_as else column


def _exact(name: str) -> quoted_name:
    """SQLAlchemy quotes only the reserved words that it knows of."""
    return quoted_name(name, quote=True)


def _column(name: str) -> sa.ColumnClause[Any]:
    return sa.column(_exact(name))


def _relation(options: SqlOptions) -> sa.TableClause | sa.TextClause:
    if options.table:
        *schema, name = table_parts(options.table)
        return sa.table(_exact(name), schema=_exact(schema[0]) if schema else None)
    # As a subquery it can be nothing but a SELECT. A bare colon would start a parameter.
    return sa.text(subquery(options.query or "").replace(":", "\\:") + " s")
