//! One question about one picture, with timings for those who ask.

use sconce_sdk::reply::Change;
use sconce_sdk::{
    Api, Conversation, Error, Fields, Media, Message, Part, Reply, Request, Response, Result,
    Value, context, fastapi, files, inference, json,
};

const DTYPES: [&str; 4] = ["auto", "float16", "bfloat16", "float32"];

struct VisionInfer;
sconce_sdk::export_api!(VisionInfer);

struct Ask {
    prompt: String,
    options: Value,
    warmup_runs: i64,
    measure: bool,
    image: Option<String>,
}

impl Api for VisionInfer {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let ask = fastapi::read(request, read)?;
        let (file, max_warmups) = context::config(|config| {
            let most = config.integer("max_warmup_runs", 0..=100)?.unwrap_or(0);
            Ok((
                config.require("image_file", Fields::string)?.to_owned(),
                most,
            ))
        })?;
        let settings = ["model", "image_file", "max_warmup_runs"];
        let options = context::over_config(ask.options, &settings)?.to_string();
        let model = inference::open_configured("generate")?;
        let image = match ask.image {
            Some(text) => inference::attach_base64(&text)?,
            None => granted_image(&file)?,
        };
        let parts = vec![Part::Media(image), Part::Text(ask.prompt)];
        let conversation = Conversation::new(vec![Message::new("user", parts)]);
        let start = || inference::chat(&model, &conversation, &options);

        let warmups = ask.warmup_runs.clamp(0, max_warmups) * i64::from(ask.measure);
        for _ in 0..warmups {
            Reply::whole(&start()?)?;
        }
        let (mut reply, mut last, mut times) = (Reply::default(), context::now_ms(), Vec::new());
        reply.follow(&start()?, |_, change| {
            if let Change::Grew(..) = change {
                let now = context::now_ms();
                times.push(now.saturating_sub(std::mem::replace(&mut last, now)));
            }
            Ok(())
        })?;

        let format = model.detail("format");
        let dtype = match format.as_str().unwrap_or_default() {
            "f16" => "float16",
            "bf16" => "bfloat16",
            "f32" => "float32",
            quantized => quantized,
        };
        let mut body = json!({ "output_text": reply.text(), "dtype": dtype });
        if ask.measure {
            body["first_token_ms"] = json!(times.first());
            body["token_times_ms"] = json!(times);
            body["warmup_runs"] = json!(warmups);
            body["cached_tokens"] = json!(reply.summary.map(|summary| summary.cached_tokens));
        }
        response.send_json(200, &body)
    }

    fn fail(_: &Request, error: &Error, response: &Response) -> Result<()> {
        fastapi::fail(error, response)
    }
}

fn read(body: &fastapi::Body) -> Ask {
    let prompt = body.need("prompt");
    let options = body.object("generation", |generation| {
        let max_tokens = generation.get::<i64>("max_new_tokens");
        let temperature = generation.get("temperature").unwrap_or(0.0);
        let top_p = generation.get::<f64>("top_p");
        let samples = generation.get("do_sample").unwrap_or(false);
        let temperature = if samples { temperature } else { 0.0 };
        json!({ "max_tokens": max_tokens, "temperature": temperature, "top_p": top_p })
    });
    // The model is loaded once, in one type, and the reply says which.
    body.one_of("dtype", &DTYPES);
    Ask {
        prompt,
        options,
        warmup_runs: body.get("warmup_runs").unwrap_or(1),
        measure: body.get("measure_token_times").unwrap_or(false),
        image: body.get("image"),
    }
}

fn granted_image(file: &str) -> Result<Media> {
    match files::bytes("images", file) {
        Err(error) if error.code == "capability_denied" => Err(Error::invalid(
            "send `image`, as base64 or a data URL, or have the operator grant this plugin \
             `files=images:/FOLDER`",
        )),
        bytes => inference::attach(&bytes?),
    }
}
