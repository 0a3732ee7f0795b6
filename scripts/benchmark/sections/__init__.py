"""What is measured. To add a section, write a function that yields Reports and list it in SECTIONS."""

from collections.abc import Callable, Iterator

from benchmark.markets import HISTORY_ROWS
from benchmark.nexmark.events import EVENTS
from benchmark.peers.contests import FEW_KEYS
from benchmark.report import Report
from benchmark.sections import frames, joins, live, markets, nexmark, operators, peers, scale, spill, stores
from benchmark.sections.context import Context

SECTIONS: dict[str, Callable[[Context], Iterator[Report]]] = {
    "ads": joins.ads,
    "kinds": joins.kinds,
    "markets": markets.markets,
    "features": markets.features,
    "frames": frames.frames,
    "memory": joins.memory,
    "typed": joins.typed,
    "workers": scale.workers,
    "cluster": scale.cluster,
    "shapes": scale.shapes,
    "state": scale.state,
    "spill": spill.spill,
    "start": scale.start,
    "recovery": live.recovery,
    "latency": live.latency,
    "kafka": live.kafka,
    "formats": stores.formats,
    "s3": stores.s3,
    "postgres": stores.postgres,
    "windows": operators.windows,
    "changes": operators.changes,
    "python": operators.python,
    "peers": peers.peers,
    "nexmark": nexmark.nexmark,
    "nexmark-flink": nexmark.nexmark_flink,
}

# For --help: the inputs whose size is not SPEED_ROWS.
DEFAULT_ROWS = {
    "the smaller input of `memory`": joins.MEMORY_ROWS,
    "the longer input of `markets`, `features`, `frames` and `spill`": HISTORY_ROWS,
    "`state`": scale.STATE_ROWS,
    "`recovery`": live.RECOVERY_ROWS,
    "`latency`": live.LATENCY_ROWS,
    "`kafka`": live.KAFKA_ROWS,
    "`formats` and `postgres`": stores.STORE_ROWS,
    "`windows`": operators.WINDOWS_ROWS,
    "`changes`": operators.CHANGES_ROWS,
    "`python`": operators.PYTHON_ROWS,
    "the few keys of `peers`": FEW_KEYS.rows,
    "all the events of `nexmark` and `nexmark-flink`": EVENTS,
}
