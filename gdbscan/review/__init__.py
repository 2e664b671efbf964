"""The page of `--report`, on which a person reviews clusters and marks what is wrong.

`links` finds the pairs that deserve a look, and `page` puts them in one HTML file, together with
`page.css` and `page.js`. The command reads the marks back in `cli/objects/corrections.py`.
"""
