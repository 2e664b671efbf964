"""Exact density clustering of anything."""

import typing as _typing

from gdbscan import plot, text
from gdbscan.api import cluster, core, dbscan, metric, neighborhood
from gdbscan.choosing.suggestion import Suggestion, suggest_eps
from gdbscan.choosing.sweep import Sweep, sweep
from gdbscan.choosing.validity import dbcv
from gdbscan.data import Data
from gdbscan.deduplication.api import dedupe
from gdbscan.deduplication.results import Deduplication
from gdbscan.domains.graphs.predicates import Adjacent, Structural
from gdbscan.domains.records.fields import Fields
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.hierarchy.hdbscan import Hierarchy, hdbscan
from gdbscan.hierarchy.optics import Ordering, optics
from gdbscan.incremental.api import Incremental
from gdbscan.lookup import Lookup
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.aggregates import MinDensity, MinDistinct
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import Core, CorePredicate, MinPoints, MinWeight
from gdbscan.predicates.listed import Neighbors
from gdbscan.predicates.nearest import MutualNearest, Nearest
from gdbscan.predicates.neighborhood import Fitted, Neighborhood
from gdbscan.predicates.same import Different, Same
from gdbscan.predicates.where import Where
from gdbscan.protocols.command import Method, Option, Reader, Reading
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.hooks import hookimpl
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.protocols.views import GraphView, HammingView, PointView, SetView, StringView
from gdbscan.registry import PluginError, key
from gdbscan.registry import registry as _registry
from gdbscan.results.base import Column, Result
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.results.scores import compare
from gdbscan.runtime.run import Run
from gdbscan.saving.files import load
from gdbscan.scan import scan
from gdbscan.spaces.function import Metric
from gdbscan.variants.copac import COPAC, copac
from gdbscan.variants.eric import ERiC, eric
from gdbscan.variants.four_c import FourC, four_c
from gdbscan.variants.local import LocalModels, MaxDim
from gdbscan.variants.local_ball import LocalBall
from gdbscan.variants.lsdbc import lsdbc
from gdbscan.variants.predecon import PreDeCon, predecon
from gdbscan.variants.snn import SharedNearest, snn
from gdbscan.variants.subclu import subclu
from gdbscan.version import __version__ as __version__

register = _registry.register
unregister = _registry.unregister

if not _typing.TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        message = f"module 'gdbscan' has no attribute {name!r}"
        if name in ("DBSCAN", "GDBSCAN", "HDBSCAN", "OPTICS"):
            message += f". It is an estimator: write `from gdbscan.sklearn import {name}`."
        raise AttributeError(message)


__all__ = [
    "COPAC",
    "Additive",
    "Adjacent",
    "Ball",
    "Block",
    "Clustering",
    "Column",
    "Communities",
    "Core",
    "CorePredicate",
    "Cores",
    "Data",
    "Deduplication",
    "Different",
    "ERiC",
    "Fields",
    "Fitted",
    "Forest",
    "FourC",
    "GraphView",
    "HammingView",
    "Hierarchy",
    "Incremental",
    "Index",
    "LocalBall",
    "LocalModels",
    "Lookup",
    "MaxDim",
    "Measure",
    "Method",
    "Metric",
    "MinDensity",
    "MinDistinct",
    "MinPoints",
    "MinWeight",
    "MutualNearest",
    "Nearest",
    "Need",
    "Neighborhood",
    "Neighborhoods",
    "Neighbors",
    "Option",
    "Ordering",
    "Pairs",
    "PluginError",
    "PointView",
    "PreDeCon",
    "Reader",
    "Reading",
    "Result",
    "Run",
    "Same",
    "Search",
    "SetView",
    "SharedNearest",
    "Space",
    "StringView",
    "Structural",
    "Suggestion",
    "Sweep",
    "Textbook",
    "Where",
    "cluster",
    "compare",
    "copac",
    "core",
    "dbcv",
    "dbscan",
    "dedupe",
    "eric",
    "four_c",
    "hdbscan",
    "hookimpl",
    "key",
    "load",
    "lsdbc",
    "metric",
    "neighborhood",
    "optics",
    "plot",
    "predecon",
    "register",
    "scan",
    "snn",
    "subclu",
    "suggest_eps",
    "sweep",
    "text",
    "unregister",
]
