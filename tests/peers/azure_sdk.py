"""Creates and deletes an asynchronous resource with the unmodified Azure SDK."""

import os
import sys

from azure.core.credentials import AzureKeyCredential
from azure.core.pipeline.policies import AzureKeyCredentialPolicy
from azure.mgmt.resource.resources import ResourceManagementClient

policy = AzureKeyCredentialPolicy(AzureKeyCredential(os.environ["UCP_TOKEN"]), "Authorization", prefix="Bearer")
client = ResourceManagementClient(object(), "unused", base_url=os.environ["UCP_URL"], authentication_policy=policy)
command, resource_id = sys.argv[1:]
if command == "create":
    body = {"location": "global", "tags": {"by": "sdk"}}
    poller = client.resources.begin_create_or_update_by_id(resource_id, body, api_version="2025-01-01")
    print(poller.result().properties["provisioningState"])
else:
    poller = client.resources.begin_delete_by_id(resource_id, api_version="2025-01-01")
    poller.result()
    print(poller.status())
