from martflow.planning.outcomes import Outcome, Status
from martflow.project.nodes import Kind


def test_the_json_of_a_node_lists_twenty_causes_and_counts_them_all():
    causes = tuple(f"p.marts.m{number:03}" for number in range(500))
    found = Outcome("p.marts.below", Kind.MART, Status.BLOCKED, blocked_by=causes).to_json()
    assert (found["blocked_by"], found["blocked_by_count"]) == (list(causes[:20]), 500)
