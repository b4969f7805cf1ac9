"""`igsm status`."""

from collections.abc import Sequence

from igsm.cli.main import Parser
from igsm.figures.tables import Table
from igsm.runs.cells import State, status


def main(argv: Sequence[str]) -> int:
    parser = Parser("status")
    parser.add_argument("directory", help="of a sweep or a run")
    cells = status(parser.parse_args(argv).directory)
    states = [cell.state for cell in cells]
    counts = ", ".join(f"{states.count(state)} {state}" for state in State if state in states)
    rows = [[cell.name, cell.state, cell.progress] for cell in cells]
    causes = "\n".join(f"{cell.name}: {cell.detail}" for cell in cells if cell.detail)
    print(Table(counts, ["cell", "state", "step"], rows, labels=2, note=causes).text())
    return 0
