-- Argo CD's health check for a GpuTraceTrigger. It uses no standard library, as Argo CD has them off.
local status = obj.status
if status == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the gputrace operator" }
end
for index = 1, #(status.conditions or {}) do
  if status.conditions[index].type == "Stalled" then
    return { status = "Degraded", message = status.message }
  end
end
return { status = "Healthy", message = status.message }
