"""Sets and multisets under the Jaccard distance."""
