from gdbscan.predicates.ball import BallQueries
from gdbscan.predicates.neighborhood import Extend as Extend


class Host(BallQueries):
    visits = BallQueries.balls
