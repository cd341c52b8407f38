"""One command for every benchmark: python benchmarks/run.py --help"""

import argparse
import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import approval
import arena
import auto_studies
import core_studies
import deployment
import forest_studies
import judging_studies
import kernel_rates
import large_studies
import member_records
import member_weighing
import node_studies
import paper_forest
import paper_node
import paper_tabnet
import paper_tabpet
import product_studies
import related_studies
import speed
import suite
import tabnet_studies
import tabpet_claims
import tabpet_studies
import wide_suite
from harness import Options, markdown

from tabgrove.commands.problems import parse_settings
from tabgrove.estimator.registry import FAMILIES
from tabgrove.runtime.threads import count_threads

BENCHMARKS = {
    "suite": suite.against_catboost,
    "losses": suite.recorded_losses,
    "intervals": suite.intervals,
    "threads": suite.thread_scaling,
    "cores": core_studies.by_threads,
    "lock": core_studies.lock_share,
    "rows": suite.row_scaling,
    "ranking": suite.ranking,
    "auto": auto_studies.timed_blend,
    "auto-tuned-boosters": auto_studies.tuned_boosters,
    "auto-bagged-catboost": auto_studies.bagged_catboost,
    "wide": wide_suite.against_peers,
    "arena": arena.against_published,
    "speed": speed.against_time,
    "budgets": judging_studies.budgets,
    "drift": judging_studies.drift_checks,
    "encoders": judging_studies.encoders,
    "related": related_studies.against_lightgbm,
    "related-scaling": related_studies.scaling,
    "untimed": speed.without_limit,
    "shapes": wide_suite.against_simple_models,
    "deployment": deployment.against_catboost,
    "first-runs": deployment.first_runs,
    "monotone": approval.monotone,
    "additive": approval.additive,
    "tweedie": approval.tweedie,
    "members-record": member_records.record,
    "members-weigh": member_weighing.weigh,
    "reading": product_studies.reading,
    "explaining": product_studies.explaining,
    "faithfulness": product_studies.faithfulness,
    "reporting": product_studies.reporting,
    "stopping": product_studies.stopping,
    "large-from-disk": large_studies.from_disk,
    "large-cascade": large_studies.cascade,
    "large-two-processes": large_studies.two_processes,
    "kernel-rates": kernel_rates.epochs,
    "node-step": node_studies.training_step,
    "node-step-threads": node_studies.step_threads,
    "node-ablations": node_studies.ablations,
    "node-deep": node_studies.deep_in_a_minute,
    "paper-node": paper_node.one_layer,
    "paper-node-deep": paper_node.eight_layers,
    "paper-node-ablations": paper_node.ablations,
    "forest-one": forest_studies.one_forest,
    "forest-df21": forest_studies.against_df21,
    "forest-scanning": forest_studies.scanning,
    "forest-rows": forest_studies.level_scaling,
    "paper-forest": paper_forest.tables,
    "paper-forest-mnist": paper_forest.mnist,
    "paper-forest-mnist-preset": paper_forest.mnist_by_preset,
    "paper-forest-imdb": paper_forest.imdb,
    "paper-forest-imdb-text": paper_forest.imdb_as_text,
    "tabnet-speed": tabnet_studies.speed,
    "tabnet-peer": tabnet_studies.against_its_defaults,
    "tabnet-poker": paper_tabnet.poker,
    "tabnet-syn": paper_tabnet.syn,
    "tabnet-syn-sharp": paper_tabnet.syn_sharp,
    "paper-tabnet": paper_tabnet.tables,
    "paper-tabnet-syn": paper_tabnet.syn_by_presets,
    "paper-tabnet-pretraining": paper_tabnet.pretraining,
    "paper-tabpet": paper_tabpet.gains,
    "tabpet-epoch": tabpet_studies.epoch,
    "tabpet-overheads": tabpet_studies.overheads,
    "tabpet-causal": tabpet_studies.causal,
    "tabpet-tables": tabpet_claims.on_tables,
    "tabpet-structure": tabpet_claims.by_structure,
    "tabpet-rank": tabpet_claims.rank,
}


def main() -> None:
    listing = "\n".join(f"{name}: {run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--data", type=Path, required=True, help="tables and their manifest.json")
    parser.add_argument("--model", choices=FAMILIES, default="node")
    parser.add_argument("--tables", nargs="+", help="default: the benchmark's own")
    parser.add_argument("--threads", type=int, default=count_threads(None), help="for both sides")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--dev", action="store_true", help="for tuning: leave the test rows unseen")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--records", type=Path, default="records", help="for the members' outputs")
    parser.add_argument("--split", type=int, choices=range(9), default=0, help="of the arena")
    given = parser.parse_args()

    settings = parse_settings(given.set)
    options = Options(
        given.data,
        given.model,
        given.tables,
        given.threads,
        given.seed,
        settings,
        given.dev,
        given.records,
        given.split,
    )
    rows = []
    for row in BENCHMARKS[given.benchmark](options):
        rows.append(row)
        print(row, file=sys.stderr, flush=True)
        if given.json:
            given.json.write_text(json.dumps(rows, indent=1))
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "catboost"))
    print(f"{markdown(rows)}\n\n{given.threads} threads, {platform.machine()}, {packages}")


if __name__ == "__main__":
    main()
