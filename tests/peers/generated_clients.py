"""Makes calls with clients that openapi-python-client has generated into the current folder."""

import os

from shop import AuthenticatedClient as ShopClient
from shop import models as shop
from shop.api.carts import delete_carts, get_carts, list_carts, list_carts_in_plane, patch_carts, put_carts
from ucp import AuthenticatedClient, models
from ucp.api.general import list_changes, list_operations, list_provider_summaries, list_resources_in_group
from ucp.api.groups import delete_group, list_groups, put_group
from ucp.api.locks import delete_lock_in_group, list_locks_in_group, put_lock_in_group
from ucp.api.resources import get_resource_in_group
from ucp.api.tokens import issue_token

url, token = os.environ["UCP_URL"], os.environ["UCP_TOKEN"]
ucp = AuthenticatedClient(url, token, raise_on_unexpected_status=True)
carts = ShopClient(url, token, raise_on_unexpected_status=True)

assert put_group.sync("local", "dev", client=ucp, body=models.GroupRecord(location="global")).name == "dev"
assert [group.name for group in list_groups.sync("local", client=ucp).value] == ["dev", "g1"]

line = shop.CartsInputPropertiesLine(sku="tea")
wanted = shop.CartsInputProperties(size=2, secret="s", lines=[line])
created = put_carts.sync("dev", "c", client=carts, body=shop.CartsInput(properties=wanted))
assert (created.properties.tier, created.properties.provisioning_state) == ("free", "Succeeded")
paid = shop.Carts(properties=shop.CartsProperties(tier=shop.CartsPropertiesTier.PAID))
patch_carts.sync("dev", "c", client=carts, body=paid)
patch_carts.sync("dev", "c", client=carts, body=shop.Carts(properties=shop.CartsProperties(size=3)))
cart = get_carts.sync("dev", "c", client=carts).properties
assert (cart.size, cart.tier, cart.lines[0].sku) == (3, "paid", "tea")
assert list_carts.sync("dev", client=carts).value[0].properties.size == 3
assert len(list_carts_in_plane.sync(client=carts).value) == 1
refusal = patch_carts.sync("dev", "c", client=carts, body=shop.Carts(properties=shop.CartsProperties(size=0)))
assert refusal.error.details[0].target == "properties.size"

assert list_resources_in_group.sync("local", "dev", client=ucp).value[0].provisioning_state == "Succeeded"
assert list_changes.sync("local", client=ucp, after="0").value[0].data.name == "c"
assert list_operations.sync("local", client=ucp).value == []
assert len(list_provider_summaries.sync("local", client=ucp).value) == 2
resource = get_resource_in_group.sync("local", "dev", "Acme.Kinds", "carts", "c", client=ucp, api_version="2025-01-01")
assert resource.properties["size"] == 3
assert issue_token.sync("local", "ci", client=ucp).principal == "token:ci"

lock = models.LockRecord(properties=models.Lock(level=models.LockLevel.CANNOTDELETE))
put_lock_in_group.sync("local", "dev", "keep", client=ucp, body=lock)
assert list_locks_in_group.sync("local", "dev", client=ucp).value[0].properties.level == "CanNotDelete"
assert delete_carts.sync("dev", "c", client=carts).error.code == "ScopeLocked"
delete_lock_in_group.sync("local", "dev", "keep", client=ucp)
assert [delete_carts.sync_detailed("dev", "c", client=carts).status_code for _ in range(2)] == [200, 204]
assert delete_group.sync_detailed("local", "dev", client=ucp).status_code == 200
print("done")
