use serde_json::json;

use super::*;
use crate::DEFAULT_TENANT;
use crate::testing::{Place, on_each_database};

fn space() -> ValueSpace {
    ValueSpace::new(DEFAULT_TENANT, "notes", false)
}

/// Within 5 values and 40 bytes.
fn set(key: &str, value: &str) -> ValueWrite {
    ValueWrite {
        key: key.to_owned(),
        value: Some(value.into()),
        expected: Expected::Anything,
        expires_at_millis: None,
        max_keys: 5,
        max_bytes: 40,
    }
}

async fn write(store: &Store, write: ValueWrite) -> Written {
    store.write_value(&space(), write).await.unwrap()
}

async fn get(store: &Store, space: &ValueSpace, key: &str) -> Option<String> {
    let value = store.value(space, key).await.unwrap()?;
    Some(String::from_utf8(value).unwrap())
}

on_each_database!(
    values_come_back_as_they_were_written,
    only_one_of_many_swaps_wins,
    an_expired_value_is_absent_and_frees_its_room,
    a_write_past_the_quota_changes_nothing,
    keys_are_listed_by_a_literal_prefix_in_byte_order,
    spaces_are_apart_and_go_with_their_plugin_or_tenant
);

async fn values_come_back_as_they_were_written(place: Place) {
    let store = place.open().await;
    for value in ["", "007", "1e3", "a\0b"] {
        assert_eq!(write(&store, set("", value)).await, Written::Done);
        assert_eq!(get(&store, &space(), "").await.as_deref(), Some(value));
    }
    let delete = ValueWrite {
        value: None,
        ..set("", "")
    };
    assert_eq!(write(&store, delete).await, Written::Done);
    assert_eq!(get(&store, &space(), "").await, None);
}

async fn only_one_of_many_swaps_wins(place: Place) {
    let store = place.open().await;
    for (expected, value) in [(Expected::Absent, "1"), (Expected::Value("1".into()), "2")] {
        let swap = ValueWrite {
            expected,
            ..set("n", value)
        };
        let mut swaps = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let (store, swap) = (store.clone(), swap.clone());
            swaps.spawn(async move { write(&store, swap).await });
        }
        let outcomes = swaps.join_all().await;
        let won = outcomes.iter().filter(|&&end| end == Written::Done);
        assert_eq!(won.count(), 1, "{outcomes:?}");
        assert_eq!(get(&store, &space(), "n").await.as_deref(), Some(value));
    }
}

async fn an_expired_value_is_absent_and_frees_its_room(place: Place) {
    let store = place.open().await;
    let large = "x".repeat(39);
    let expired = ValueWrite {
        expires_at_millis: Some(now_millis() - 1),
        ..set("a", &large)
    };
    assert_eq!(write(&store, expired).await, Written::Done);
    assert_eq!(get(&store, &space(), "a").await, None);
    let keys = store.value_keys(&space(), "", None, 9).await.unwrap();
    assert!(keys.is_empty(), "{keys:?}");
    assert_eq!(write(&store, set("b", &large)).await, Written::Done);
}

async fn a_write_past_the_quota_changes_nothing(place: Place) {
    let store = place.open().await;
    for key in ["a", "b", "c", "d", "e"] {
        assert_eq!(write(&store, set(key, "1")).await, Written::Done);
    }
    assert_eq!(write(&store, set("f", "")).await, Written::Full);
    assert_eq!(
        write(&store, set("a", &"x".repeat(32))).await,
        Written::Full
    );
    assert_eq!(get(&store, &space(), "a").await.as_deref(), Some("1"));
    assert_eq!(
        write(&store, set("a", &"x".repeat(31))).await,
        Written::Done
    );
    let under_a_lower_limit = ValueWrite {
        max_bytes: 1,
        ..set("a", "less")
    };
    assert_eq!(write(&store, under_a_lower_limit).await, Written::Done);
}

async fn keys_are_listed_by_a_literal_prefix_in_byte_order(place: Place) {
    let store = place.open().await;
    for key in ["%é", "%a", "%B", "%", "b"] {
        write(&store, set(key, "")).await;
    }
    let space = space();
    let list = async |after, most| store.value_keys(&space, "%", after, most).await.unwrap();
    assert_eq!(list(None, 9).await, ["%", "%B", "%a", "%é"]);
    assert_eq!(list(Some("%"), 2).await, ["%B", "%a"]);
    assert_eq!(list(Some("!"), 1).await, ["%"]);
}

async fn spaces_are_apart_and_go_with_their_plugin_or_tenant(place: Place) {
    let store = place.open().await;
    let other = store.add_tenant("other", json!({})).await.unwrap().id;
    let spaces = [
        space(),
        ValueSpace::new(DEFAULT_TENANT, "notes", true),
        ValueSpace::new(&other, "notes", false),
        ValueSpace::new(&other, "notes", true),
    ];
    for (space, value) in spaces.iter().zip(["a", "b", "c", "d"]) {
        store.write_value(space, set("k", value)).await.unwrap();
    }
    let all = async || {
        let mut found = String::new();
        for space in &spaces {
            found.extend(get(&store, space, "k").await);
        }
        found
    };
    assert_eq!(all().await, "abcd");
    let removal = |owner: Option<&str>| crate::LiveWrite {
        tenant_id: owner.map(str::to_owned),
        drops_values_of: Some("notes".to_owned()),
        ..Default::default()
    };
    store
        .write_live(removal(Some(DEFAULT_TENANT)))
        .await
        .unwrap();
    assert_eq!(all().await, "acd");
    store.write_live(removal(None)).await.unwrap();
    assert_eq!(all().await, "d");
    store.remove_tenant(&other).await.unwrap();
    assert_eq!(all().await, "");
}
