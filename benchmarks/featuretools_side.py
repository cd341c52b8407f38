"""Featuretools' default features, in an environment of its own: featuretools_side.py FOLDER"""

import json
import sys
import time
from pathlib import Path

import featuretools as ft
import pandas as pd

folder = Path(sys.argv[1])
about, rows = json.loads((folder / "about.json").read_text()), pd.read_parquet(folder / "rows")
key, tables = about["key"], {name: pd.read_parquet(folder / name) for name in about["related"]}
started, entities = time.perf_counter(), ft.EntitySet()
keys = pd.concat([rows[key], *(each[key] for each in tables.values() if key in each)])
own = pd.DataFrame({key: keys.unique()})
for name, (on, known, _) in about["related"].items():
    if known is None and on == key:
        own = own.merge(tables.pop(name), how="left")
entities.add_dataframe(own, "own", index=key)
for name, table in tables.items():
    on, known, via = about["related"][name]
    if via is None:
        entities.add_dataframe(table, name, index="line", make_index=True, time_index=known)
        entities.add_relationship("own", key, name, key)
    else:
        table = pd.DataFrame({on: tables[via][on].unique()}).merge(table, how="left")
        entities.add_dataframe(table, name, index=on)
        entities.add_relationship(name, on, via, on)
cutoffs = rows[[key, about["time"]]].set_axis(["instance_id", "time"], axis=1)
found, _ = ft.dfs(
    entityset=entities,
    target_dataframe_name="own",
    cutoff_time=(distinct := cutoffs.drop_duplicates()),
    include_cutoff_time=False,
)
found.index = pd.MultiIndex.from_frame(distinct)
found.loc[pd.MultiIndex.from_frame(cutoffs)].reset_index(drop=True).to_parquet(folder / "found")
print(time.perf_counter() - started)
