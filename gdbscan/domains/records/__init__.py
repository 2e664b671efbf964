"""Records, which are rows of named or numbered columns, and three metrics for them.

| Metric | Defined in | Its index |
|---|---|---|
| "gower", for mixed numbers, dates and categories | `gower` | `boxes` |
| `Fields`, with the user's metric for each column | `fields` | `columns` |
| "fellegi_sunter", learnt from the records | `fellegi_sunter` | in the same file |

The last is made of `cells`, `agreement`, `blocking` and `mixture`. All read records by `table`.
"""
