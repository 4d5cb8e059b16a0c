use anyhow::bail;
use clap::Parser;
use sconce_engine::{EngineConfig, Event, Request};
use sconce_kernels::DeviceChoice::{Cpu, Cuda, Metal};
use sconce_models::{Footprint, PAGE_TOKENS};

use super::*;
use crate::model_args::{ModelArgs, Running};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const TINY: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/fixtures/tiny-llama"
);

/// Llama 3.1 8B in bf16.
const LARGE: Footprint = Footprint {
    weight_bytes: 15 * GIB,
    page_bytes: 4 * MIB,
    token_bytes: MIB / 2,
    logits_bytes: MIB / 2,
    context_length: 131_072,
};

/// GPUs with so much free memory, which compute on the CPU. One with none is broken.
struct MadeUp(Vec<(DeviceChoice, usize)>);

impl Gpus for MadeUp {
    fn list(&self) -> Result<Vec<DeviceChoice>> {
        ensure!(!self.0.is_empty(), "no driver");
        Ok(self.0.iter().map(|&(gpu, _)| gpu).collect())
    }

    fn open(&self, gpu: DeviceChoice) -> Result<Backend> {
        if self.free_bytes(gpu)? == 0 {
            bail!("it is broken");
        }
        Ok(Backend::new(Cpu, Some(Level::Portable), None)?)
    }

    fn free_bytes(&self, gpu: DeviceChoice) -> Result<usize> {
        Ok(self.0.iter().find(|(each, _)| *each == gpu).unwrap().1)
    }
}

fn devices(wanted: &str, gpus: &[(DeviceChoice, usize)]) -> Devices {
    Devices {
        wanted: wanted.parse().unwrap(),
        cpu: Backend::new(Cpu, None, Some(1)).unwrap(),
        gpus: Arc::new(MadeUp(gpus.to_vec())),
    }
}

/// With [`LARGE`], a workspace of 1 GiB.
fn config() -> EngineConfig {
    EngineConfig {
        batch_tokens: 512,
        max_running: 64,
        ..Default::default()
    }
}

fn place(devices: &Devices, room: &Room) -> Result<Placement> {
    devices.place("large", room, |_, _| {
        Some(Need::new(LARGE, None, &config()))
    })
}

fn start(devices: &Devices, room: &Room, flags: &[&str]) -> Result<Running> {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        models: ModelArgs,
    }
    let flags = Flags::parse_from(["sconce"].iter().chain(flags));
    flags.models.start(TINY, devices, room)
}

#[test]
fn auto_takes_the_first_gpu_that_works_and_has_room() {
    let least = 15 * GIB + GIB + 512 * MIB;
    let gpus = [0, least - 1, least, 80 * GIB];
    let gpus: Vec<_> = (0..).map(Cuda).zip(gpus).collect();
    let chosen = place(&devices("auto", &gpus), &Room::default()).unwrap();
    assert_eq!(chosen.device, Cuda(2));
    assert_eq!(
        chosen.reason,
        "the model needs 16.5 GiB (15.0 GiB of weights, 512.0 MiB of KV cache and 1.0 GiB to work \
         in), and 16.5 GiB are free"
    );
}

#[test]
fn auto_says_why_it_takes_the_cpu() {
    let reason = |gpus: &[_]| {
        let chosen = place(&devices("auto", gpus), &Room::default()).unwrap();
        assert_eq!(chosen.device, Cpu);
        assert_eq!(chosen.kv_bytes(&Room::default()).unwrap(), None);
        chosen.reason
    };
    assert_eq!(reason(&[]), "no driver");
    let both = reason(&[(Cuda(0), 0), (Cuda(1), 8 * GIB)]);
    assert!(both.starts_with("cuda:0: it is broken. cuda:1: the model needs 16.5 GiB"));
    assert!(both.contains("8.0 GiB are free; quantize it"), "{both}");

    let roomy = devices("auto", &[(Cuda(0), 80 * GIB)]);
    let scripted = roomy.place("script", &Room::default(), |_, _| None);
    assert_eq!(scripted.unwrap().device, Cpu);
}

#[test]
fn a_device_that_was_named_is_never_swapped_for_another() {
    let gpus = [(Cuda(0), 80 * GIB), (Cuda(1), 8 * GIB)];
    let on = |wanted| place(&devices(wanted, &gpus), &Room::default());
    assert_eq!(on("cpu").unwrap().device, Cpu);
    assert_eq!(on(" CUDA ").unwrap().device, Cuda(0));
    let message = format!("{:#}", on("cuda:1").err().unwrap());
    assert!(message.starts_with("cannot load large on cuda:1: the model needs 16.5 GiB"));
}

#[test]
fn a_neighbours_workspace_is_not_free() {
    let devices = devices("auto", &[(Cuda(0), 17 * GIB), (Cuda(1), 17 * GIB)]);
    let mut room = Room::default();
    for expected in [Cuda(0), Cuda(1), Cpu] {
        let chosen = place(&devices, &room).unwrap();
        assert_eq!(chosen.device, expected);
        room.others.push(chosen.share(0));
    }
}

#[test]
fn the_budget_covers_the_gpus_that_use_main_memory() {
    let on = |gpu, budget| {
        let room = Room {
            budget: Some(budget),
            others: Vec::new(),
        };
        let chosen = place(&devices("auto", &[(gpu, 80 * GIB)]), &room).unwrap();
        let kv_bytes = chosen.kv_bytes(&room).unwrap();
        (chosen.device, kv_bytes, chosen.share(7).of_budget())
    };
    assert_eq!(on(Cuda(0), GIB), (Cuda(0), Some(79 * GIB / 2), 0));
    assert_eq!(on(Metal, 16 * GIB), (Cpu, None, 7));
    assert_eq!(on(Metal, 20 * GIB), (Metal, Some(4 * GIB), 7));
}

#[test]
fn what_was_asked_for_must_fit() {
    let least_kv = |draft, context_length, kv_bytes| {
        let config = EngineConfig {
            context_length,
            kv_bytes,
            ..config()
        };
        let need = Need::new(LARGE, draft, &config);
        need.least() - need.weights - need.workspace
    };
    assert_eq!(least_kv(None, Some(33), None), 8 * MIB);
    assert_eq!(least_kv(None, Some(65_536), None), 8 * GIB);
    assert_eq!(least_kv(None, Some(1 << 30), None), 16 * GIB);
    assert_eq!(least_kv(None, None, Some(3 * GIB)), 3 * GIB);
    assert_eq!(least_kv(Some(LARGE), None, None), GIB);
    let endless = EngineConfig {
        kv_bytes: Some(usize::MAX),
        ..config()
    };
    assert_eq!(Need::new(LARGE, None, &endless).least(), usize::MAX);
}

#[test]
fn the_kv_cache_follows_free_memory() {
    let need = Need::new(LARGE, None, &config());
    for (free, kv) in [(0, 0), (5, 4), (21, 16), (61, 30), (4096, 1024)] {
        assert_eq!(need.kv_bytes(free * GIB), kv * GIB, "{free}");
    }
}

#[test]
fn a_model_on_a_gpu_gets_the_cache_that_the_gpu_has_room_for() {
    // Main memory has no room at all.
    let room = Room {
        budget: Some(0),
        others: Vec::new(),
    };
    let start_with = |free, flags| start(&devices("auto", &[(Cuda(0), free)]), &room, flags);
    let roomy = start_with(80 * GIB, &[]).unwrap();
    assert_eq!(roomy.share.device, Cuda(0));
    let pages = roomy.engine.stats().pages_total;
    assert_eq!(pages, 64 * 256 / PAGE_TOKENS);

    let (page, workspace) = (roomy.engine.kv_bytes() / pages, roomy.share.workspace);
    let tight = start_with(workspace + 100 * page, &[]).unwrap();
    assert_eq!(tight.engine.stats().pages_total, 50);
    let request = Request {
        prompt: vec![1, 2, 3],
        max_tokens: Some(1),
        ..Request::default()
    };
    let mut reply = tight.engine.submit(request).unwrap();
    let last = std::iter::from_fn(|| reply.blocking_next()).last();
    assert!(matches!(last, Some(Event::Finished { .. })));

    let asked = start_with(80 * GIB, &["--kv-memory=1MiB"]).unwrap();
    assert_eq!(asked.engine.kv_bytes(), MIB / page * page);

    let refusal = start_with(workspace, &[]).err().unwrap().to_string();
    assert!(refusal.contains("memory budget"), "{refusal}");
}
