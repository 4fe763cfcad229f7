"""Turns daily weather into a table: what is known tonight, and whether it rains tomorrow."""

import csv
import math
import sys
from datetime import datetime


def describe(week: list[dict[str, str]], tomorrow: dict[str, str]) -> dict[str, object]:
    today, yesterday = week[-1], week[-2]
    day = datetime.strptime(today["date"], "%Y/%m/%d")
    season = 2 * math.pi * day.timetuple().tm_yday / 365
    return {
        "date": f"{day:%Y-%m-%d}",
        **{name: today[name] for name in ("precipitation", "temp_max", "temp_min", "wind")},
        "temp_range": round(float(today["temp_max"]) - float(today["temp_min"]), 1),
        "warming": round(float(today["temp_max"]) - float(yesterday["temp_max"]), 1),
        "wet_days": sum(float(other["precipitation"]) > 0 for other in week),
        "season_sin": round(math.sin(season), 3),
        "season_cos": round(math.cos(season), 3),
        "rain_tomorrow": int(float(tomorrow["precipitation"]) > 0),
    }


source, target = sys.argv[1:]
with open(source, newline="") as file:
    days = list(csv.DictReader(file))
rows = [describe(days[end - 7 : end], days[end]) for end in range(7, len(days))]
with open(target, "w", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
print(f"{len(rows)} days, from {rows[0]['date']} to {rows[-1]['date']}")
