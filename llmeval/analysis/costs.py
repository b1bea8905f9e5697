"""What each automatic rule costs, for `diagnose`."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from llmeval.analysis.compare import compare_readings
from llmeval.analysis.estimate import estimate_table
from llmeval.errors import InputError
from llmeval.rows import Account, Finding, Readings, Table, account_of, hypothesis_of, with_items_as_units

Width = Callable[[Readings], float]


def priced_account(table: Table) -> Account:
    """The account, with the width that each rule adds to a comparison of two, or else to the estimates."""
    if len(table.models) == 2:
        baseline, candidate = hypothesis_of(table).models
        readings = Readings.of(table.asking(baseline=baseline, candidate=candidate))
        with suppress(InputError):
            return _with_cost_of_unit(
                compare_readings(readings).account, readings.first, _width_of_difference
            )
    readings = Readings.of(table)
    account, alone = account_of(readings.first), _width_of_estimates(Readings(readings.first))
    ignoring = Readings(readings.first.without_missing_values())
    account = account.pricing_missing_values(alone - _width_of_estimates(ignoring))
    for finding, reading in readings.others:
        width = _width_of_estimates(Readings(readings.first, ((finding, reading),))) - alone
        account = account.noting([replace(finding, width=_known(width), second_reading=True)])
    return _with_cost_of_unit(account, readings.first, _width_of_estimates)


def _width_of_difference(readings: Readings) -> float:
    result = compare_readings(readings)
    return result.high - result.low


def _width_of_estimates(readings: Readings) -> float:
    found = estimate_table(readings)
    return float((found["high"] - found["low"]).mean())


def _with_cost_of_unit(account: Account, table: Table, width: Width) -> Account:
    def priced(finding: Finding) -> Finding:
        with suppress(InputError):
            added = width(Readings(table)) - width(Readings(with_items_as_units(table)))
            return replace(finding, width=_known(added))
        return finding

    return account.noting(priced(finding) for finding in account.findings if finding.rule == "unit")


def _known(width: float) -> float | None:
    return None if math.isnan(width) else width
