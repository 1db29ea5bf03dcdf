"""Each transport's encoder gives a next step that names that transport's own operations."""

from types import SimpleNamespace

import pytest

from router_svc.application.jobs import JobSucceeded
from router_svc.pipeline.results import Accepted, Completed
from router_svc.transport.mcp.requests import create_encoder
from router_svc.transport.rest.routes import ENCODER as REST_ENCODER

MCP_ENCODER = create_encoder(lambda: SimpleNamespace(has_meta_tools=True))
RUNNING_JOB = Accepted("job-1", "order.export")


def make_page(next_page_token):
    return Completed({"items": [1]}, {"skill": "order.list"}, 3, next_page_token)


@pytest.mark.parametrize(
    ("encoder", "own_operation", "foreign_operation"),
    [(REST_ENCODER, "/v1/jobs/job-1", "skillway_job"), (MCP_ENCODER, "skillway_job", "/v1/")],
    ids=["rest", "mcp"],
)
def test_running_job_names_poll_operation_of_transport(encoder, own_operation, foreign_operation):
    next_step = encoder.encode_call_result(RUNNING_JOB)["next_step"]
    assert own_operation in next_step
    assert foreign_operation not in next_step


@pytest.mark.parametrize(
    ("encoder", "own_operation", "foreign_operation"),
    [(REST_ENCODER, "GET", "skillway_more"), (MCP_ENCODER, "skillway_more", "GET")],
    ids=["rest", "mcp"],
)
def test_page_names_page_operation_of_transport(encoder, own_operation, foreign_operation):
    next_step = encoder.encode_call_result(make_page("page-2"))["_gateway"]["next_step"]
    assert own_operation in next_step
    assert foreign_operation not in next_step


def test_polled_job_has_encoding_of_accepted_job():
    polled_body = MCP_ENCODER.encode_job_state(RUNNING_JOB, "en")
    assert polled_body == MCP_ENCODER.encode_call_result(RUNNING_JOB)


def test_page_inside_job_result_has_next_step_of_transport():
    job = JobSucceeded("job-1", "order.list", make_page("page-2"))
    body = MCP_ENCODER.encode_job_state(job, "en")
    assert "skillway_more" in body["result"]["_gateway"]["next_step"]


def test_last_page_has_no_next_step():
    body = REST_ENCODER.encode_call_result(make_page(None))
    assert body == {"items": [1], "_gateway": {"skill": "order.list"}}


def test_encoding_does_not_modify_result():
    page = make_page("page-2")
    REST_ENCODER.encode_call_result(page)
    assert page == make_page("page-2")
