"""Scores search on the model-labelled queries in queries/, and on RestBench's TMDB queries with `--restbench`."""

import argparse
import json
from pathlib import Path
from statistics import mean

from benchmarks.paths import NODE_MODULES
from openapi_mcp import Bridge
from openapi_mcp.search.semantic import DEFAULT_MODEL


def create_indexed_bridge(spec, model):
    bridge = Bridge.from_spec(spec, semantic=model)
    bridge.build_search_index(wait_for_embeddings=True)
    return bridge


def iter_query_ranks(file, model):
    """Yield, for each query, the rank of the first correct hit (99 if below the top five) and the result's length."""
    query_set = json.loads(file.read_bytes())
    bridge = create_indexed_bridge(NODE_MODULES / query_set["spec"], model)
    for case in query_set["queries"]:
        hits = bridge.search(case["query"], 5)
        ranks = [rank for rank, hit in enumerate(hits, 1) if hit.entry.operation.route in case["any_of"]]
        yield min(ranks, default=99), len("\n".join(map(str, hits)))


def compute_recall_at_ten(directory, model):
    """Return mean recall over the first ten distinct operations, counting each hit and then its ID sources."""
    bridge, recalls = create_indexed_bridge(directory / "tmdb_oas.json", model), []
    for case in json.loads((directory / "tmdb.json").read_bytes()):
        expected_routes = {
            " ".join(route.split()).replace("/person/{movie_id}", "/person/{person_id}") for route in case["solution"]
        }
        entries = (entry for hit in bridge.search(case["query"], 10) for entry in (hit.entry, *hit.id_sources.values()))
        top_routes = list(dict.fromkeys(entry.operation.route for entry in entries))[:10]
        recalls.append(len(expected_routes.intersection(top_routes)) / len(expected_routes))
    return mean(recalls)


def print_scores(label, results):
    hit_at_1, hit_at_5 = (mean(rank <= max_rank for rank, _ in results) for max_rank in (1, 5))
    print(
        f"  {label:9} hit@1 {hit_at_1:.2f}  hit@5 {hit_at_5:.2f}  longest result {max(size for _, size in results):,}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--restbench", type=Path, help="a directory with tmdb.json and tmdb_oas.json")
    options = parser.parse_args()
    for model in ("off", DEFAULT_MODEL):
        print(f"semantic: {model}")
        groups = {"tuning": [], "held out": []}
        for file in sorted(Path(__file__).with_name("queries").glob("*.json")):
            print_scores(file.stem, results := list(iter_query_ranks(file, model)))
            groups["held out" if json.loads(file.read_bytes()).get("held_out") else "tuning"] += results
        for label, results in groups.items():
            print_scores(label, results)
        if options.restbench:
            print(f"  RestBench recall@10 {compute_recall_at_ten(options.restbench, model):.2f}")


if __name__ == "__main__":
    main()
