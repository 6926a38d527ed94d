# A fragment: start an Azure scale set before deploy, and deallocate it at teardown. Use it from a plan of your own:
#   extends: [mscclpp-fallback, azure-vmss]
lifecycle:
  env:
    SUBSCRIPTION: ${AZURE_SUBSCRIPTION:?export the scale set's subscription}
    GROUP: ${AZURE_RESOURCE_GROUP:?export the scale set's resource group}
    NAME: ${AZURE_VMSS:?export the scale set's name}
  start: az vmss start --subscription "$SUBSCRIPTION" --resource-group "$GROUP" --name "$NAME"
  stop: az vmss deallocate --subscription "$SUBSCRIPTION" --resource-group "$GROUP" --name "$NAME"
