//! `POST /watermark/detect` with `{"text": "..."}` says whether the `watermark` sampler wrote it.

use sconce_green_list::GreenList;
use sconce_sdk::{Api, Error, Fields, Request, Response, Result, Segment};
use sconce_sdk::{context, inference, json};

struct Detector;

impl Api for Detector {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let (list, rate) = context::config(|config| {
            let rate = config.require("false_positive_rate", |all, key| all.number(key, 0.0..=1.0));
            Ok((GreenList::from_config(config)?, rate?))
        })?;
        let off = "the detector is off: the operator must give `watermark-detector` its `key`";
        let list = list.ok_or_else(|| Error::new(404, "not_found", off))?;

        let body = request.json()?;
        let fields = Fields::new(&body);
        // A text that has been through Windows has other tokens at each line's end.
        let text = fields
            .require("text", Fields::string)?
            .replace("\r\n", "\n");
        let model = inference::open_for("generate", fields.string("model")?)?;
        let evidence = list.examine(&model.tokenize(&[Segment::Text(text)])?);
        let p_value = evidence.p_value();
        let verdict = json!({
            "watermarked": p_value < rate,
            "p_value": p_value,
            "z_score": evidence.z_score(),
            "scored_tokens": evidence.scored,
            "green_tokens": evidence.green,
        });
        response.send_json(200, &verdict)
    }
}

sconce_sdk::export_api!(Detector);
