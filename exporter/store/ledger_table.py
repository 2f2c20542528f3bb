"""The store's tables of the ledger. `Store` calls these within its transactions."""

import sqlite3
from collections.abc import Iterable

from exporter.ledger import MOST_PAYERS, Amounts, Payer, Sheet
from exporter.store.books import LastWord

_KEPT_SECONDS = 397 * 86400  # 13 months from a sheet's last change, by the store's clock
_MOST_ROWS = 15 * MOST_PAYERS
_ROW_BYTES = 400  # with the longest names, in pages that are two thirds full
MOST_BYTES = _MOST_ROWS * _ROW_BYTES

SCHEMA = (
    "CREATE TABLE last_word (only INTEGER PRIMARY KEY CHECK (only = 1), ledger TEXT, clock REAL, time REAL)",
    """CREATE TABLE sheets (
        number INTEGER PRIMARY KEY, clock REAL NOT NULL, size INTEGER NOT NULL, ledger TEXT NOT NULL,
        period TEXT NOT NULL, zone TEXT NOT NULL, start REAL NOT NULL, until REAL NOT NULL, missed REAL NOT NULL,
        UNIQUE (ledger, period)
    )""",
    """CREATE TABLE totals (
        sheet INTEGER, namespace TEXT, account TEXT, team TEXT, model TEXT,
        held REAL, busy REAL, idle REAL, failed REAL, joules REAL, cost REAL, idle_cost REAL,
        PRIMARY KEY (sheet, namespace, account, team, model)
    ) WITHOUT ROWID""",
)


def reserved_bytes(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT total(size) FROM sheets").fetchone()[0]) * _ROW_BYTES


def save(db: sqlite3.Connection, word: LastWord | None, changes: Iterable[Sheet], clock: float) -> None:
    """`word` has its moment by the store's clock. The rows are totals, so writing one twice does no harm."""
    if word:
        db.execute("REPLACE INTO last_word VALUES (1, ?, ?, ?)", word)
    for sheet in changes:
        known = db.execute("SELECT number FROM sheets WHERE (ledger, period) = (?, ?)", sheet[:2]).fetchone()
        row = (known and known[0], clock, *sheet[:-1])
        number = db.execute("REPLACE INTO sheets VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?)", row).lastrowid
        rows = ((number, *payer, *amounts) for payer, amounts in sheet.rows.items())
        db.executemany("REPLACE INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        db.execute(
            "UPDATE sheets SET size = (SELECT count(*) FROM totals WHERE sheet = number) WHERE number = ?", [number]
        )
    while oldest := db.execute("SELECT number, clock FROM sheets ORDER BY clock, period LIMIT 1").fetchone():
        if clock - oldest[1] <= _KEPT_SECONDS and reserved_bytes(db) <= MOST_BYTES:
            return
        db.execute("DELETE FROM totals WHERE sheet = ?", oldest[:1])
        db.execute("DELETE FROM sheets WHERE number = ?", oldest[:1])


def last_word(db: sqlite3.Connection) -> LastWord | None:
    """With its moment by the store's clock."""
    row = db.execute("SELECT ledger, clock, time FROM last_word").fetchone()
    return row and LastWord(str(row[0]), float(row[1]), float(row[2]))


def sheets(db: sqlite3.Connection, first: str, last: str) -> list[Sheet]:
    """Those of the months from one to the other."""
    heads = "SELECT number, ledger, period, zone, start, until, missed FROM sheets WHERE period BETWEEN ? AND ?"
    found = []
    for number, *head in db.execute(heads, (first, last)).fetchall():
        rows = db.execute("SELECT * FROM totals WHERE sheet = ?", (number,))
        found.append(Sheet(*head)._replace(rows={Payer(*row[1:5]): Amounts(*row[5:]) for row in rows}))
    return found
