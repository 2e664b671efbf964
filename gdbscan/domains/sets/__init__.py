"""Sets and multisets under the Jaccard distance.

`jaccard` is the metric, which reads the user's objects. `multisets` holds and measures them, and
`prefix` is their index. `tfidf` weighs the multisets of strings' q-grams, and so makes sparse rows.
"""
