"""The sub-commands, each with the options that only it has.

To add one, make a `Request` and a `FileJob` as `choosing.suggest` does, and list it here.
"""

from gdbscan.cli.commands.choosing import suggest, sweep
from gdbscan.cli.commands.cluster import cluster
from gdbscan.cli.commands.compile import compile_ahead
from gdbscan.cli.commands.dedupe import dedupe
from gdbscan.cli.commands.plugins import plugins
from gdbscan.cli.commands.predict import predict

COMMANDS = [dedupe, cluster, suggest, sweep, predict, plugins, compile_ahead]
