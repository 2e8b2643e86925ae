"""Tables as people have them, and their rows as points.

table      a table, the options for reading one, and the limits
reading    `read_table` and `scan_table`: unpacking, decoding, and the choice of a reader
delimited  CSV and its kin
workbooks  spreadsheets
layout     notes, headers, blank rows and totals, in both of those
formats    Parquet, NumPy, ARFF and LIBSVM
values     numbers, dates and categories from the text of cells
columns    what kind each column is, and which are set aside
encoder    `TableEncoder`: from columns to coordinates
writing    CSV that a spreadsheet will not run
"""

from vicinal.tables.columns import Column
from vicinal.tables.encoder import TableEncoder
from vicinal.tables.reading import read_table, scan_table
from vicinal.tables.table import ReadOptions, Table, TableError, as_table
from vicinal.tables.writing import write_csv

__all__ = [
    "Column",
    "ReadOptions",
    "Table",
    "TableEncoder",
    "TableError",
    "as_table",
    "read_table",
    "scan_table",
    "write_csv",
]
