"""Sets and multisets under the Jaccard distance.

`jaccard` is the metric, which reads the user's objects. `multisets` holds and measures them.
`prefix` is their index, and `prefix_search` its compiled search. `tfidf` weighs the multisets of
strings' q-grams, and so makes sparse rows.
"""
