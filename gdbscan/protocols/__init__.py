"""Every extension point: what a plugin may offer, and what the rest of the package may ask of it.

Each kind of extension is a pair of classes. The first holds immutable parameters, such as a radius.
To "bind" it is to apply it to one data set, which gives an instance of the second.

==================  =================  ====================
Parameters          Bound to data      Module
==================  =================  ====================
`Measure`           `Space`            `spaces`, `views`
`Index`             `Search`           `indexes`, `radii`
`Neighborhood`      `Neighborhoods`    `predicates`
`CorePredicate`     `Cores`            `cores`
==================  =================  ====================

`Neighborhood` and `CorePredicate` are defined in `gdbscan.predicates`, beside the combinations that
their operators `&` and `|` build. `command` describes the algorithms and file formats that a plugin
can add to the command line.

A plugin registers its objects by name through `hooks`. The package never tests for a built-in
class, so a plugin can do whatever a built-in metric, index or predicate does.
"""
