"""The kinds of table, behind the one interface in `table.py`."""
