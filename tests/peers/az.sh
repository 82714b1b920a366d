#!/usr/bin/env bash
# Drives a server with the unmodified `az`, which is signed in as a Contributor of the subscription pay.
set -euo pipefail

same() { [ "$1" = "$2" ] || { echo "line ${BASH_LINENO[0]}: '$1' is not '$2'"; exit 1; }; }
value() { az "${@:2}" --query "$1" --output tsv | paste -sd ' '; }
refused() {
  if said=$(az "${@:2}" 2>&1); then echo "az ${*:2} succeeded"; exit 1; fi
  [[ $said == *"$1"* && $said != *Traceback* ]] || { echo "'$1' is not in: $said"; exit 1; }
}

same "$(value '[].id' account list)" pay
same "$(value 'resourceTypes[].resourceType' provider show --namespace Acme.Shop)" 'carts orders'
same "$(value '[].namespace' provider list)" 'Acme.Apps Acme.Shop'
az provider register --namespace Acme.Shop

group=/subscriptions/pay/resourceGroups/test
same "$(az group exists --name test)" false
same "$(value id group create --name test --location west --tags team=pay)" $group
same "$(az group exists --name test)" true
same "$(value tags.cost group update --name test --set tags.cost=1)" 1
same "$(value '[].location' group list --tag team=pay)" west

order=(-g test --resource-type Acme.Shop/orders --name o)
id=$group/providers/Acme.Shop/orders/o
same "$(value '[properties.provisioningState, location]' resource create "${order[@]}" --properties '{"size": 1}')" 'Succeeded west'
same "$(value properties.size resource update --ids $id --set properties.size=2)" 2
same "$(value properties.size resource patch --ids $id --properties '{"size": 3}')" 3
az tag create --resource-id $id --tags a=1 b=2
az tag update --resource-id $id --operation Merge --tags c=3
az tag update --resource-id $id --operation Delete --tags a=1
same "$(value 'keys(properties.tags)' tag list --resource-id $id)" 'b c'
same "$(value '[].id' resource list -g test --resource-type Acme.Shop/orders)" $id
same "$(value '[].name' resource list --tag 'b*')" o
az tag delete --resource-id $id --yes
same "$(value '[length(tags), properties.size]' resource show "${order[@]}")" '0 3'

database=(-g test --resource-type Acme.Apps/databases --name d)
az resource create "${database[@]}" --properties '{"engine": "pg", "password": "secret"}'
az resource invoke-action "${database[@]}" --action listSecrets
refused '(StatefulResourceProtected)' group delete --name test --yes
ucp resource delete Acme.Apps/databases d -g pay/test --yes --allow-removal d

refused '(AuthorizationFailed) token:ci has no role' lock create --name keep -g test --lock-type CanNotDelete
refused '(NotFound)' group show --name absent
refused 'must be the name of an API token' login --service-principal --tenant adfs --username nobody --password wrong

az login --service-principal --tenant adfs --username admin --password "$UCP_TOKEN"
lock=$(value id lock create --name keep -g test --resource-type Acme.Shop/orders --resource o --lock-type CanNotDelete)
az lock create --name whole -g test --lock-type CanNotDelete
same "$(value notes lock update --name whole -g test --notes why)" why
same "$(value level lock show --ids "$lock")" CanNotDelete
same "$(value '[].name' lock list)" 'keep whole'
refused '(ScopeLocked)' group delete --name test --yes
az lock delete --ids "$lock"
az lock delete --name whole -g test
az resource delete "${order[@]}"
same "$(value 'length(@)' resource list)" 0
az group delete --name test --yes
same "$(az group exists --name test)" false
