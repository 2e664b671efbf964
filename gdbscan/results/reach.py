from gdbscan.results.predictor import Reach as Reach
