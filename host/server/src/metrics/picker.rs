//! The gauges that the endpoint picker of Kubernetes' Gateway API Inference Extension reads.
//!
//! It takes the first series of each name and adds nothing up, so each is one series for the server.

use std::fmt::{self, Write};

use sconce_engine::Stats;
use sconce_models::PAGE_TOKENS;

/// `models` has the default one first.
pub fn write(page: &mut String, models: &[Stats]) -> fmt::Result {
    let sum = |read: fn(&Stats) -> usize| models.iter().map(read).sum::<usize>() as f64;
    let paged = || models.iter().filter(|stats| stats.pages_total > 0);
    // An idle model's pages are of no use to a busy one.
    let shares = paged().map(|stats| stats.pages_used as f64 / stats.pages_total as f64);
    let pages = paged().next().map_or(0, |stats| stats.pages_total);
    let cache = format!(r#"{{block_size="{PAGE_TOKENS}",num_gpu_blocks="{pages}"}}"#);
    #[rustfmt::skip]
    let gauges = [
        ("num_requests_waiting", "Sequences that wait for any model.", "", sum(|stats| stats.queued)),
        ("num_requests_running", "Sequences that any model is computing.", "", sum(|stats| stats.running)),
        ("kv_cache_usage_perc", "The share of the fullest KV cache that is held, from 0 to 1.", "", shares.fold(0.0, f64::max)),
        ("cache_config_info", "The default model's KV cache: the tokens in a page, and its pages.", cache.as_str(), 1.0),
    ];
    for (name, help, labels, value) in gauges {
        writeln!(page, "# HELP vllm:{name} {help}\n# TYPE vllm:{name} gauge")?;
        writeln!(page, "vllm:{name}{labels} {value}")?;
    }
    Ok(())
}
