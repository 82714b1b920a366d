"""Drives the subscription pay with the unmodified Azure SDK for Python, as the token `owner`."""

import os

from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.identity import ClientSecretCredential
from azure.mgmt.resource.locks import ManagementLockClient
from azure.mgmt.resource.resources import ResourceManagementClient

url, token = os.environ["UCP_URL"], os.environ["TOKEN"]
credential = ClientSecretCredential("adfs", "owner", token, authority=url, disable_instance_discovery=True)
client = ResourceManagementClient(credential, "pay", base_url=url, credential_scopes=[f"{url}/.default"])
locks = ManagementLockClient(credential, "pay", base_url=url, credential_scopes=[f"{url}/.default"]).management_locks
groups, resources, version = client.resource_groups, client.resources, {"api_version": "2025-01-01"}


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except HttpResponseError as error:
        return error
    raise AssertionError("it was not refused")


assert [provider.namespace for provider in client.providers.list()] == ["Acme.Shop"]
assert client.providers.get("Acme.Shop").resource_types[0].api_versions == ["2025-01-01"]

assert not groups.check_existence("py")
group = groups.create_or_update("py", {"location": "west"})
assert groups.check_existence("py") and group.location == "west"
assert groups.update("py", {"tags": {"a": "1"}}).tags == {"a": "1"}

order = ("py", "Acme.Shop", "", "orders", "o")
assert not resources.check_existence(*order, **version)
assert isinstance(refusal(resources.get, *order, **version), ResourceNotFoundError)
created = resources.begin_create_or_update(*order, parameters={"location": "west"}, **version).result()
assert created.properties["provisioningState"] == "Succeeded"
assert resources.check_existence(*order, **version) and resources.check_existence_by_id(created.id, **version)
assert resources.get(*order, **version).id == resources.get_by_id(created.id, **version).id

for number in range(4):
    cart = f"{group.id}/providers/Acme.Shop/carts/c{number}"
    resources.begin_create_or_update_by_id(cart, parameters={"location": "west"}, **version).result()
assert [len(list(page)) for page in resources.list_by_resource_group("py", top=2).by_page()] == [2, 2, 1]
assert [found.name for found in resources.list(filter="resourceType eq 'Acme.Shop/orders'")] == ["o"]

client.tags.begin_create_or_update_at_scope(created.id, {"properties": {"tags": {"a": "1"}}}).result()
client.tags.begin_update_at_scope(created.id, {"operation": "Merge", "properties": {"tags": {"b": "2"}}}).result()
assert client.tags.get_at_scope(created.id).properties.tags == {"a": "1", "b": "2"}

locks.create_or_update_at_resource_group_level("py", "keep", {"level": "CanNotDelete"})
assert [lock.name for lock in locks.list_at_subscription_level()] == ["keep"]
assert refusal(resources.begin_delete, *order, **version).error.code == "ScopeLocked"
locks.delete_at_resource_group_level("py", "keep")

resources.begin_delete(*order, **version).result()
assert not resources.check_existence(*order, **version)
groups.begin_delete("py").result()
assert list(groups.list()) == [] and list(resources.list()) == []
print("done")
