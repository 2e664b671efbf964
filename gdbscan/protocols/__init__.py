"""Every extension point: what a plugin offers, and what the core may ask of it.

Each kind of extension is a pair: immutable parameters, and what they become for one data set.

==================  =================  ====================
Parameters          Bound to data      Module
==================  =================  ====================
`Measure`           `Space`            `spaces`, `views`
`Index`             `Search`           `indexes`
`Neighborhood`      `Neighborhoods`    `predicates`
`CorePredicate`     `Cores`            `cores`
==================  =================  ====================

`Neighborhood` and `CorePredicate` are in `gdbscan.predicates`, beside the formulas that their `&`
and `|` build. `command` has what the command asks of a method or a file format.

A plugin hands them over by name through `hooks`. The core never tests for a built-in class, so
whatever a built-in does through these declarations, a plugin can do too.
"""
