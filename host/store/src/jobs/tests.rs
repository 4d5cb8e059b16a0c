use serde_json::json;

use super::*;
use crate::testing::{Place, on_each_database};

const HOUR: i64 = 3_600_000;

async fn queue(place: &Place) -> (Store, ValueSpace) {
    let store = place.open().await;
    let tenant = store.add_tenant("a", json!({})).await.unwrap();
    (store, ValueSpace::new(&tenant.id, "p", false))
}

/// As if every claimer had died a while ago.
async fn recover(store: &Store, max_attempts: u32) {
    let lapse = sqlx::query("UPDATE jobs SET leased_until_millis = 0 WHERE state = 'running'");
    lapse.execute(&store.writes).await.unwrap();
    store.recover_jobs(max_attempts).await.unwrap();
}

fn jobs(ids: &[&str]) -> Submission {
    Submission {
        jobs: ids.iter().map(|&id| (id.into(), id.into())).collect(),
        wait_millis: HOUR,
        keep_millis: HOUR,
        max_unfinished: 3,
        max_bytes: 10_000,
    }
}

async fn claim(store: &Store, space: &ValueSpace) -> Option<Claimed> {
    store.claim_job(space, 10_000, 9).await.unwrap()
}

/// Also checks that the queue's totals are those of its jobs.
async fn states(store: &Store, space: &ValueSpace) -> Vec<JobState> {
    let [kept, counted] = [
        "SELECT unfinished, bytes FROM job_queues",
        "SELECT COUNT(*) - COUNT(ended_at_millis), CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM jobs",
    ]
    .map(|sql| sqlx::query_as::<_, (i64, i64)>(sql).fetch_one(&store.reads));
    assert_eq!(kept.await.unwrap(), counted.await.unwrap());
    let wrong = "SELECT 1 FROM jobs WHERE bytes <> 256 + LENGTH(name) + LENGTH(data)";
    assert!(
        sqlx::query(wrong)
            .fetch_all(&store.reads)
            .await
            .unwrap()
            .is_empty()
    );
    let jobs = store.jobs(space, "", None, 100, None).await.unwrap();
    jobs.iter().map(|job| job.state).collect()
}

on_each_database!(
    jobs_start_in_order_of_arrival_and_are_collected_once,
    a_submission_fits_whole_or_not_at_all,
    a_queue_that_is_full_of_results_waits_until_they_are_collected,
    a_job_is_given_up_after_so_many_crashes_and_a_postponement_is_none,
    a_removed_job_s_result_is_not_that_of_a_new_one_with_its_id,
    a_group_is_counted_and_cancelled_by_its_prefix,
    waiting_jobs_expire_and_are_then_forgotten_but_a_running_one_is_not,
    a_job_that_started_in_time_does_not_expire_for_being_interrupted,
    a_job_with_no_input_can_be_read_and_can_end_in_every_way,
    an_attempt_that_lost_its_lease_changes_nothing,
    writers_at_once_start_each_job_once_and_keep_the_totals
);

async fn jobs_start_in_order_of_arrival_and_are_collected_once(place: Place) {
    let (store, space) = queue(&place).await;
    for ids in [&["z", "a"][..], &["z", "m"]] {
        assert!(store.submit_jobs(&space, jobs(ids)).await.unwrap());
    }
    for id in ["z", "a", "m"] {
        let job = claim(&store, &space).await.unwrap();
        assert_eq!((&*job.id, &*job.input), (id, id.as_bytes()));
        assert_eq!(store.collect_job(&space, id).await.unwrap(), None);
        assert_eq!(store.job(&space, id).await.unwrap().unwrap().data, b"");
        for result in ["first", "second"] {
            let done = Ending::Done(result.into());
            store.end_job(&space, &job, &done).await.unwrap();
        }
    }
    assert!(claim(&store, &space).await.is_none());
    let job = store.collect_job(&space, "a").await.unwrap().unwrap();
    assert_eq!(job.data, b"first");
    assert_eq!(store.collect_job(&space, "a").await.unwrap(), None);
    assert_eq!(states(&store, &space).await, [JobState::Done; 2]);
}

async fn a_submission_fits_whole_or_not_at_all(place: Place) {
    let (store, space) = queue(&place).await;
    store.submit_jobs(&space, jobs(&["a"])).await.unwrap();
    for ids in [&["b", "c", "d"][..], &[&"e".repeat(5000)]] {
        assert!(!store.submit_jobs(&space, jobs(ids)).await.unwrap());
    }
    assert_eq!(states(&store, &space).await, [JobState::Queued]);
}

async fn a_queue_that_is_full_of_results_waits_until_they_are_collected(place: Place) {
    let (store, space) = queue(&place).await;
    store.submit_jobs(&space, jobs(&["a", "b"])).await.unwrap();
    let (job, large) = (claim(&store, &space).await, Ending::Done(vec![0; 10_000]));
    store.end_job(&space, &job.unwrap(), &large).await.unwrap();
    assert!(claim(&store, &space).await.is_none());
    store.collect_job(&space, "a").await.unwrap();
    assert_eq!(claim(&store, &space).await.unwrap().id, "b");
}

async fn a_job_is_given_up_after_so_many_crashes_and_a_postponement_is_none(place: Place) {
    let (store, space) = queue(&place).await;
    store.submit_jobs(&space, jobs(&["a"])).await.unwrap();
    let job = claim(&store, &space).await.unwrap();
    store
        .end_job(&space, &job, &Ending::Postpone)
        .await
        .unwrap();
    for (attempt, state) in [(1, JobState::Queued), (2, JobState::Crashed)] {
        assert_eq!(claim(&store, &space).await.unwrap().attempts, attempt);
        recover(&store, 2).await;
        assert_eq!(states(&store, &space).await, [state]);
    }
    assert!(store.waiting_job_queues().await.unwrap().is_empty());
}

async fn a_removed_job_s_result_is_not_that_of_a_new_one_with_its_id(place: Place) {
    let (store, space) = queue(&place).await;
    store.submit_jobs(&space, jobs(&["a"])).await.unwrap();
    let old = claim(&store, &space).await.unwrap();
    store.remove_jobs(&space, "a").await.unwrap();
    store.submit_jobs(&space, jobs(&["a"])).await.unwrap();
    claim(&store, &space).await.unwrap();
    let done = Ending::Done(Vec::new());
    store.end_job(&space, &old, &done).await.unwrap();
    assert_eq!(states(&store, &space).await, [JobState::Running]);
}

async fn a_group_is_counted_and_cancelled_by_its_prefix(place: Place) {
    use JobState::*;
    let (store, space) = queue(&place).await;
    let ids = ["a/1", "a/2", "b/1"];
    store.submit_jobs(&space, jobs(&ids)).await.unwrap();
    claim(&store, &space).await.unwrap();
    store.cancel_jobs(&space, "a/").await.unwrap();
    assert_eq!(states(&store, &space).await, [Running, Cancelled, Queued]);
    let failed = store
        .jobs(&space, "", None, 9, Some("failed"))
        .await
        .unwrap();
    assert!(matches!(&failed[..], [job] if job.id == "a/2"));
    let counts = store.count_jobs(&space, "a/").await.unwrap();
    let counts = Vec::from_iter(counts.iter().map(|count| (count.state, count.jobs)));
    assert!(
        counts.len() == 2 && counts.contains(&(Running, 1)) && counts.contains(&(Cancelled, 1))
    );
}

async fn waiting_jobs_expire_and_are_then_forgotten_but_a_running_one_is_not(place: Place) {
    use JobState::*;
    let (store, space) = queue(&place).await;
    let brief = Submission {
        wait_millis: 0,
        keep_millis: 0,
        ..jobs(&["a", "b"])
    };
    store.submit_jobs(&space, brief).await.unwrap();
    claim(&store, &space).await.unwrap();
    for left in [&[Running, Expired][..], &[Running]] {
        assert_eq!(store.next_job_expiry().await.unwrap(), Some(0));
        assert_eq!(
            store.sweep_jobs().await.unwrap(),
            std::slice::from_ref(&space)
        );
        assert_eq!(states(&store, &space).await, left);
    }
    assert_eq!(store.next_job_expiry().await.unwrap(), None);
}

async fn a_job_that_started_in_time_does_not_expire_for_being_interrupted(place: Place) {
    use JobState::*;
    let (store, space) = queue(&place).await;
    let brief = Submission {
        wait_millis: 0,
        max_unfinished: 4,
        ..jobs(&["a", "b", "c", "d"])
    };
    store.submit_jobs(&space, brief).await.unwrap();
    let mut claimed = Vec::new();
    while let Some(job) = claim(&store, &space).await {
        claimed.push(job);
    }
    for (job, ending) in claimed
        .iter()
        .zip([Ending::Retry, Ending::Interrupt, Ending::Postpone])
    {
        store.end_job(&space, job, &ending).await.unwrap();
    }
    recover(&store, 9).await;
    store.sweep_jobs().await.unwrap();
    assert_eq!(
        states(&store, &space).await,
        [Queued, Queued, Expired, Queued]
    );
}

async fn a_job_with_no_input_can_be_read_and_can_end_in_every_way(place: Place) {
    use JobState::*;
    let (store, space) = queue(&place).await;
    let empty = Submission {
        jobs: Vec::from(["a", "b", "c", "d"].map(|id| (id.into(), Vec::new()))),
        wait_millis: 0,
        max_unfinished: 4,
        ..jobs(&[])
    };
    store.submit_jobs(&space, empty).await.unwrap();
    assert_eq!(store.job(&space, "a").await.unwrap().unwrap().data, b"");
    assert_eq!(states(&store, &space).await, [Queued; 4]);
    let first = claim(&store, &space).await.unwrap();
    let done = Ending::Done(Vec::new());
    store.end_job(&space, &first, &done).await.unwrap();
    claim(&store, &space).await.unwrap();
    recover(&store, 1).await;
    store.cancel_jobs(&space, "c").await.unwrap();
    store.sweep_jobs().await.unwrap();
    let ended = states(&store, &space).await;
    assert_eq!(ended, [Done, Crashed, Cancelled, Expired]);
}

async fn an_attempt_that_lost_its_lease_changes_nothing(place: Place) {
    let (store, space) = queue(&place).await;
    store.submit_jobs(&space, jobs(&["a"])).await.unwrap();
    let old = claim(&store, &space).await.unwrap();
    recover(&store, 9).await;
    assert_eq!(store.waiting_job_queues().await.unwrap().len(), 1);
    let new = claim(&store, &space).await.unwrap();
    assert!(!store.renew_job(&space, &old).await.unwrap());
    for ending in [Ending::Done("old".into()), Ending::Retry] {
        store.end_job(&space, &old, &ending).await.unwrap();
    }
    assert!(store.renew_job(&space, &new).await.unwrap());
    if store.is_shared() {
        store.recover_jobs(9).await.unwrap();
    }
    assert_eq!(states(&store, &space).await, [JobState::Running]);
    let done = Ending::Done("new".into());
    store.end_job(&space, &new, &done).await.unwrap();
    assert_eq!(store.job(&space, "a").await.unwrap().unwrap().data, b"new");
}

async fn writers_at_once_start_each_job_once_and_keep_the_totals(place: Place) {
    let (store, space) = queue(&place).await;
    let work = async |worker: u32| {
        let mut started = Vec::new();
        for round in 0..10 {
            let own = format!("job/{worker}/{round}");
            let both = Submission {
                max_unfinished: 999,
                max_bytes: 1 << 20,
                ..jobs(&[&own, "shared"])
            };
            assert!(store.submit_jobs(&space, both).await.unwrap());
            while let Some(job) = store.claim_job(&space, 1 << 20, 9).await.unwrap() {
                let done = Ending::Done(Vec::new());
                store.end_job(&space, &job, &done).await.unwrap();
                started.push(job.id);
            }
            store.cancel_jobs(&space, "shared").await.unwrap();
            store.remove_jobs(&space, "shared").await.unwrap();
        }
        started
    };
    let mut started = futures::future::join_all((0..5).map(work)).await.concat();
    started.retain(|id| id != "shared");
    assert_eq!(started.len(), 50);
    assert_eq!(states(&store, &space).await, [JobState::Done; 50]);
}
