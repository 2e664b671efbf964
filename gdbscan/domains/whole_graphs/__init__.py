"""Whole graphs as objects, such as molecules, reply trees and circuits.

`weisfeiler_lehman` compares graphs of any size as multisets, and `edit_distance` compares small
ones exactly. Both get their graphs from `reading`.
"""
