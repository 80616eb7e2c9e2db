"""`clearhead report`: the figures of many conversations, added up.

A report is a list of `Section`s, which `sections.py` writes for the terminal, as JSON and as a page. To add a section,
write a function that returns one, and append it to the list in `cli/report.py`.
"""
