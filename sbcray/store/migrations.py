"""Reading what older formats held. Only here is meaning taken from labels and sentences."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sbcray.records import Quantity, Stage

QUANTITY = pa.struct(
    dict.fromkeys(["name", "shown", "kind"], pa.string())
    | {"subscripts": pa.list_(pa.int32()), "prior_alone": pa.bool_()}
)


def from_format_1(fields: dict[str, Any]) -> None:
    for files in fields["files"].values():
        files |= {name: {"size": size} for name, size in files.items()}
    fields["files"]["arrays"] = {}
    fields["screens"] = {}


def from_format_2(fields: dict[str, Any]) -> None:
    """It had a flag for a screen, and sentences for doubts."""
    sentences = fields["generator"].get("settings", {}).pop("doubts", ())
    wording = r"^The sampler fails on your own data: |\. So the truths are in doubt too\..*"
    failed = [{"cause": "failed_truths", "detail": re.sub(wording, "", s)} for s in sentences]
    for made in fields["sets"].values():
        kind = "screen" if made.pop("screened", False) else "fits"
        made["stage"] = {"kind": kind, "doubts": list(failed)}
    fields["last_fitted"] = {}
    for backend, key in fields["backends"].items():
        stage = fields["sets"][key]["stage"]
        if stage["kind"] == "fits":
            fields["last_fitted"][backend] = key
            continue
        for name, sentence in fields["screens"][backend]["provisional"].items():
            cause = "jacobian" if "Jacobian" in sentence else "mcmc_truths"
            is_prior = name == "the prior alone"
            doubt = {"cause": "discarded_data"} if is_prior else {"cause": cause, "names": [name]}
            stage["doubts"].append(doubt)
    for screening in fields["screens"].values():
        del screening["provisional"]
    for dropped in fields["dropped"]:
        dropped["by_status"] = bool(re.match(r"(?s)(?!lambda ).*\bstatus\b", dropped["rule"]))


def stats_of(stage: Stage, stats: pa.Table) -> pa.Table:
    """Stored stats of one stage. A screen's have the column `quantity`, which format 2 lacked."""
    if "quantity" not in stats.column_names:
        stats = stats.append_column("quantity", pa.nulls(len(stats), QUANTITY))
    others = stats.drop_columns("quantity")
    if not stage.is_screen:
        return others
    old = stats.filter(stats["quantity"].is_null())
    pairs = old.group_by(["name", "variable"]).aggregate([]).to_pylist()
    parsed = quantity_column([_parsed(**pair) for pair in pairs], stats["variable"])
    return others.append_column("quantity", pc.coalesce(stats["quantity"], parsed))


def quantity_column(quantities: list[Quantity], labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """The quantity of each label, or null."""
    known = pa.array([quantity.label for quantity in quantities], pa.string())
    return pc.take(pa.array(quantities, QUANTITY), pc.index_in(labels, known))


def _parsed(name: str, variable: str) -> Quantity:
    shown = variable.removesuffix(" (prior)")
    found = re.fullmatch(r"\[(any|mean|sd|free)( \d+)?]", shown.removeprefix(name))
    kind: Any = found[1] if found else "element"
    return Quantity(name, shown, kind, prior_alone=shown != variable)
