"""Insurance claims, bike rentals, stock returns and house prices: jaxdist's defaults beside the peers."""

from collections.abc import Mapping

from experiments import harness
from experiments.tasks import REAL, real_task


def main(
    description: str | None = __doc__,
    tasks: list[tuple[str, str]] = REAL,
    methods: Mapping[str, harness.Method] = harness.METHODS,
) -> None:
    args = harness.parser(description, (name for name, _ in tasks), methods).parse_args()
    chosen = {name: methods[name] for name in args.methods}
    for name, family in tasks:
        if name in args.sets:
            table = harness.compare([real_task(args.folder, name, family)], chosen, args.runs)
            harness.show(f"{name}, {family}", table)


if __name__ == "__main__":
    main()
