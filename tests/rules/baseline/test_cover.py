import random

import pytest

from rules.baseline.cover import Cover
from rules.model import Edge, Node, Schedule
from tests.support.night import Night

NAMES = [f"n{number}" for number in range(12)]
HOURS = ["01:00", "02:00", "03:00"]
STATUSES = ["succeeded"] * 4 + ["failed", "running", "pending", "frozen", "skipped"]


def baselines(chance):
    promises = ['within = "50m"', 'committed = "04:00"']
    return "".join(
        f'[[baselines]]\nname = "{name}"\nnodes = ["{name}", "{chance.choice(NAMES)}"]\n{chance.choice(promises)}\n'
        for name in chance.sample(NAMES[6:], 3)
    )


def any_node(name, chance):
    schedule = chance.choice([None, Schedule("0 1 * * *"), Schedule("0 1-3 * * *")])
    return Node(name, schedule=schedule, runs_after_failure=chance.random() < 0.2)


def any_edge(chance):
    return Edge(*(NAMES[number] for number in sorted(chance.sample(range(len(NAMES)), 2))))


def cycles_by_row(cover):
    return {row: cover.cycles_of([row]) for row in cover.rows}


@pytest.mark.parametrize("seed", range(15))
def test_a_cover_that_is_kept_up_to_date_is_the_one_that_a_fresh_walk_finds(seed):
    chance = random.Random(seed)
    night = Night(baselines(chance), start="00:30")
    night.happens(nodes=[any_node(name, chance) for name in NAMES], edges=[any_edge(chance) for _ in range(20)])
    covered = 0
    for minute in range(0, 200, 2):
        for _ in range(chance.randrange(4)):
            name, hour, run = chance.choice(NAMES), chance.choice(HOURS), chance.choice(["", "", "", "manual"])
            if chance.random() < 0.9:
                night.status(None, name, hour, chance.choice(STATUSES), run=run)
            else:
                night.happens(removed=[night.key(name, hour, run)] * 2)
        if (luck := chance.random()) < 0.05:
            night.happens(nodes=[any_node(chance.choice(NAMES), chance)], edges=[any_edge(chance)])
        elif luck < 0.08:
            night.reload(baselines(chance))
        night.tick(night.at("00:30") + 60 * minute)

        board, fresh = night.engine.baselines, Cover(night.engine.snapshot)
        fresh.update(board.open_cycles, regrouped=True)
        assert (cycles_by_row(board.cover), board.cover.stuck) == (cycles_by_row(fresh), fresh.stuck)
        order = list(board.cover.rows)
        assert all(order.index(above) < place for place, row in enumerate(order) for above in fresh.holding(row))
        assert not board.errors
        covered += len(order)
    assert covered > 100
