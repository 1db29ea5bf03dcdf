"""The services through which a transport reaches every operation."""

from dataclasses import dataclass

from router_svc.application.administration import Administration
from router_svc.application.catalog_browser import CatalogBrowser
from router_svc.application.jobs import JobService
from router_svc.application.result_pages import ResultPages
from router_svc.application.sentence_router import SentenceRouter
from router_svc.application.skill_catalog import SkillCatalog
from router_svc.pipeline.call_pipeline import CallPipeline


@dataclass(frozen=True, kw_only=True)
class Operations:
    pipeline: CallPipeline
    sentence_router: SentenceRouter
    skill_catalog: SkillCatalog
    result_pages: ResultPages
    jobs: JobService
    administration: Administration
    catalog_browser: CatalogBrowser
