//! The custom resource definitions, from which `crds/` is generated.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::identity::{GpuNode, GpuTraceOperator};
use crate::request::GpuTraceRequest;
use crate::ticket::{self, GpuTraceTicket};
use crate::trigger::GpuTraceTrigger;
use crate::trigger_validation::trigger_rules;
use crate::validation::{Rule, rules, template_rules};

/// Every CRD, or the name of a field that a rule is for and the schema lacks.
pub fn all() -> Result<Vec<CustomResourceDefinition>, String> {
    let mut crds = vec![
        GpuTraceRequest::crd(),
        GpuNode::crd(),
        GpuTraceOperator::crd(),
        GpuTraceTicket::crd(),
        crate::run::TrainingRun::crd(),
        GpuTraceTrigger::crd(),
    ];
    for crd in &mut crds {
        let kind = crd.spec.names.kind.as_str();
        for schema in
            crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
        {
            match kind {
                "GpuTraceRequest" => constrain(schema)?,
                "GpuTraceTicket" => constrain_ticket(schema)?,
                "GpuTraceTrigger" => constrain_trigger(schema)?,
                _ => {}
            }
            tidy(schema);
        }
    }
    Ok(crds)
}

fn constrain(request: &mut JSONSchemaProps) -> Result<(), String> {
    require_all(field(request, "spec")?, rules())?;
    let for_good = "oldSelf in ['Pending', 'Tracing'] || self == oldSelf";
    require(field(request, "status.phase")?, for_good, "a finished request stays finished");
    // The API server estimates a rule's cost from the largest value that the schema allows.
    for path in ["spec.duration", "spec.warmup", "spec.startAfter", "spec.timeout"] {
        field(request, path)?.max_length = Some(64);
    }
    field(request, "spec.target.selector.matchLabels")?.max_properties = Some(64);
    field(request, "spec.target.selector.matchExpressions")?.max_items = Some(64);
    // A default is validated too, and an empty target must get the message of the spec's rule.
    field(request, "spec.target")?.default = None;
    // Without this, `helm install --wait` takes a request that no operator has seen for done.
    field(request, "status")?.default = Some(JSON(json!({"observedGeneration": -1, "phase": "Pending"})));
    // An agent's write must not fill these in, or it would seem to change them.
    for path in ["status.observedGeneration", "status.phase", "status.attempt"] {
        field(request, path)?.default = None;
    }
    Ok(())
}

fn constrain_trigger(trigger: &mut JSONSchemaProps) -> Result<(), String> {
    let fits_a_label = "size(self.metadata.name) <= 63";
    require(
        trigger,
        fits_a_label,
        "choose a name of at most 63 characters, since it labels the trigger's requests",
    );
    field(trigger, "status")?.default = Some(JSON(json!({"observedGeneration": -1})));
    let spec = field(trigger, "spec")?;
    require_all(spec, trigger_rules())?;
    require_all(field(spec, "request")?, template_rules())?;
    let of_template = ["request.duration", "request.warmup", "request.startAfter", "request.timeout"];
    for path in
        ["when.stalledFor", "when.slowerBy.for", "when.every", "cooldown"].into_iter().chain(of_template)
    {
        field(spec, path)?.max_length = Some(64);
    }
    field(spec, "selector.matchLabels")?.max_properties = Some(64);
    field(spec, "selector.matchExpressions")?.max_items = Some(64);
    for path in ["when", "when.slowerBy.percent"] {
        field(spec, path)?.default = None;
    }
    // It stays in the schema, so that whoever writes one gets the rule's remedy.
    *field(spec, "request.target")? = JSONSchemaProps {
        description: Some("It is refused here: each request is for the run that fired.".into()),
        type_: Some("object".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..JSONSchemaProps::default()
    };
    Ok(())
}

fn require_all(schema: &mut JSONSchemaProps, rules: Vec<Rule>) -> Result<(), String> {
    for Rule { field: path, cel, message } in rules {
        require(field(schema, path)?, &cel, &message);
    }
    Ok(())
}

fn constrain_ticket(ticket: &mut JSONSchemaProps) -> Result<(), String> {
    let most = ticket::MAX_SECONDS;
    require(field(ticket, "spec")?, "self == oldSelf", "a ticket cannot be edited: make a new one");
    let within = format!("self >= 1 && self <= {most}");
    require(field(ticket, "spec.seconds")?, &within, &format!("write a number from 1 to {most}"));
    Ok(())
}

fn require(field: &mut JSONSchemaProps, cel: &str, message: &str) {
    let rule =
        ValidationRule { rule: cel.into(), message: Some(message.into()), ..ValidationRule::default() };
    field.x_kubernetes_validations.get_or_insert_default().push(rule);
}

fn field<'a>(schema: &'a mut JSONSchemaProps, path: &str) -> Result<&'a mut JSONSchemaProps, String> {
    path.split('.')
        .filter(|name| !name.is_empty())
        .try_fold(schema, |schema, name| schema.properties.as_mut()?.get_mut(name))
        .ok_or_else(|| path.to_owned())
}

/// Joins the lines of descriptions, which `kubectl explain` wraps itself, and makes the API
/// server drop a null, so that `duration:` with no value is the same as no `duration`.
fn tidy(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    // The API server does not hold a number to its format, and we could not read a larger one.
    if schema.format.as_deref() == Some("int32") {
        (schema.minimum, schema.maximum) = (Some(i32::MIN.into()), Some(i32::MAX.into()));
    }
    if let Some(text) = &mut schema.description {
        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        tidy(item);
    }
    schema.properties.iter_mut().flatten().for_each(|(_, property)| tidy(property));
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_files_in_crds_are_those_of_the_types() {
        // Helm reads no file outside a chart, so the chart has a copy.
        let (crds, folders) = (all().unwrap(), ["../crds", "../charts/gputrace/generated"]);
        for (crd, folder) in crds.iter().flat_map(|crd| folders.map(|folder| (crd, folder))) {
            let path = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join(folder)
                .join(format!("{}.yaml", crd.spec.names.plural));
            let yaml = serde_saphyr::to_string(crd).unwrap();
            let text = format!("# Generated from api/ by `make crds`.\n{yaml}");
            if std::env::var_os("GPUTRACE_WRITE_CRDS").is_some() {
                std::fs::write(&path, &text).unwrap();
            }
            assert!(
                std::fs::read_to_string(&path).unwrap() == text,
                "{} is stale: run `make crds`",
                path.display()
            );
        }
    }

    #[test]
    fn every_field_has_a_description() {
        fn check(schema: &Value, path: &str) {
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                assert!(property["description"].as_str().is_some_and(|text| text.len() > 5), "{path}");
                check(property, &path);
                check(&property["items"], &path);
            }
        }
        for crd in all().unwrap() {
            let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
            check(&schema["openAPIV3Schema"], &crd.spec.names.kind);
        }
    }
}
