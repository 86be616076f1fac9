"""Why the stand-in refuses a request, and the page of Google's documentation that says so."""

DOCS = "https://docs.cloud.google.com/bigquery/"
PAGES = {
    "analysis": DOCS + "docs/reference/standard-sql/query-syntax",
    "not found": DOCS + "docs/error-messages",
    "column names": DOCS + "docs/schemas#column_names",
    # BigQuery's own page, docs/labels-intro, gives the rule in words. This one gives the pattern.
    "labels": "https://cloud.google.com/composer/docs/reference/rest/v1/projects.locations.environments",
    "description": DOCS + "quotas#all_tables",
    "partition filter": DOCS + "docs/querying-partitioned-tables#require_a_partition_filter_in_queries",
    "partitioning": DOCS + "docs/reference/standard-sql/data-definition-language#partition_expression",
    "clustering": DOCS + "docs/clustered-tables#cluster_column_types",
    "location": DOCS + "docs/locations#specify_locations",
    "job location": DOCS + "docs/reference/rest/v2/jobs/get",
    "query length": DOCS + "quotas#query_jobs",
    "update rate": DOCS + "quotas#standard_tables",
    "permission": DOCS + "docs/access-control",
    "authorized view": DOCS + "docs/managing-views#required_permissions",
    "view body": DOCS + "docs/reference/standard-sql/data-definition-language#default_project_in_view_body",
    "parameters": DOCS + "docs/reference/standard-sql/lexical#query_parameters",
    "transaction": DOCS + "docs/transactions#statements_supported_in_transactions",
    "kept schema": DOCS + "docs/reference/rest/v2/Job#jobconfigurationquery",
    "bytes billed": DOCS + "docs/best-practices-costs#restrict-bytes-billed",
    "clone": DOCS + "docs/table-clones-intro#limitations",
    "cloned policies": DOCS + "docs/using-row-level-security-with-features#features_that_work_with_the_true_filter",
    "altered columns": DOCS + "docs/reference/standard-sql/data-definition-language#alter_table_drop_column_statement",
    "true filter": DOCS + "docs/using-row-level-security-with-features#the_true_filter",
    "set category": DOCS + "docs/column-level-security#set_policy",
    "tagged column": DOCS + "docs/column-level-security#fine_grained_reader",
    "masking": DOCS + "docs/column-data-masking-intro#compatibility",
    "fine-grained DML": DOCS + "docs/data-manipulation-language#fine-grained_dml",
    "clone chain": DOCS + "quotas#table_clones",
    "partition count": DOCS + "quotas#partitioned_tables",
    "recursion": DOCS + "docs/reference/standard-sql/query-syntax#cte_rules",
    "dataset access": DOCS + "docs/reference/rest/v2/datasets",
    "table read": DOCS + "docs/managing-table-data#browse-table",
    "partitions view": DOCS + "docs/information-schema-partitions",
    "fault": "a failure that the test asked for",
}
_STATUSES = {"notFound": 404, "accessDenied": 403, "rateLimitExceeded": 403, "duplicate": 409}


class RefusalError(Exception):
    def __init__(self, rule, message, reason="invalidQuery"):
        super().__init__(message)
        self.rule, self.page, self.reason = rule, PAGES[rule], reason

    @property
    def error_result(self):
        return {"reason": self.reason, "message": str(self)}

    @property
    def reply(self):
        status = _STATUSES.get(self.reason, 400)
        return status, {"error": {"code": status, "message": str(self), "errors": [self.error_result]}}
