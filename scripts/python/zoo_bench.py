"""Times one run of each model of the zoo beside ONNX Runtime, on one thread and on two."""

import statistics
import sys
from pathlib import Path

from bench import NODES, Work, argument_parser, report, report_rounds, time_ours, time_peer
from zoo.recipes import RECIPES
from zoo.store import Zoo

WORST_TARGET, MEAN_TARGET = 1.05, 0.8


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--zoo", type=Path, required=True, help="the folder of models")
    arguments = parser.parse_args()
    zoo, met = Zoo(arguments.zoo, RECIPES), []
    names = [name for name in RECIPES if arguments.only in name]
    for locator, threads in NODES if names else []:
        ratios = []
        for name in names:
            sample = zoo.get(name)
            work = Work(name, sample.path, sample.inputs, locator, threads, WORST_TARGET)
            run = [str(arguments.binary), "bench", str(sample.path), "--on", locator, "--json"]
            run += ["--inputs", str(zoo.inputs_file(name))]
            rounds = [(time_ours(run), time_peer(work)) for _ in range(arguments.rounds)]
            met.append(report_rounds(work, rounds))
            ratios.append(statistics.median(ours / peer for ours, peer in rounds))
        mean = statistics.geometric_mean(ratios)
        met.append(report("Geometric mean", locator, "", "", mean, MEAN_TARGET))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
