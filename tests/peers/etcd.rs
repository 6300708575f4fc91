//! The etcd client against a real etcd.

use std::time::Duration;

use moonwake::cluster::etcd::EtcdWrite::{Delete, Put, PutLeased};
use moonwake::cluster::etcd::{Condition, Error, Etcd, EtcdAccess, PrefixWatch};
use moonwake::config::CoordinatorUrl;

use crate::support::{EtcdCluster, PATIENCE, Port};

fn client(url: &str, login: Option<(&str, &str)>) -> Etcd {
    let (user, password) = login.map(|(user, password)| (user.into(), password.into())).unzip();
    let access = EtcdAccess { user, password, ..EtcdAccess::to(CoordinatorUrl::parse(url).unwrap()) };
    Etcd::new(access).unwrap().with_timeout(PATIENCE)
}

async fn until_it_shows(watch: &mut PrefixWatch, keys: &[&str]) {
    let caught_up = async { while watch.next().await.is_err() || !watch.entries().keys().eq(keys) {} };
    tokio::time::timeout(PATIENCE, caught_up).await.unwrap();
}

#[tokio::test]
async fn swaps_leases_and_watches_outlast_restarts_and_a_dead_endpoint() {
    let (mut cluster, dead) = (EtcdCluster::start(1), Port::reserve());
    cluster.require_login("app", "secret", "t");
    let url = cluster.url("t").replace("://", &format!("://127.0.0.1:{},", dead.number));
    let etcd = client(&url, Some(("app", "secret")));
    let swap = async |old, new| etcd.transact(&[Condition::unchanged("/t/a", old)], &[Put("/t/a", new)]).await.unwrap();
    let revision = swap(None, b"1").await.unwrap();
    assert_eq!(swap(None, b"2").await, None);
    assert_eq!(swap(Some(b"0"), b"2").await, None);
    assert_eq!(etcd.get("/t/a").await.unwrap().map(|it| (it.value, it.revision)), Some((b"1".into(), revision)));
    assert!(swap(Some(b"1"), b"\xff").await.is_some());
    assert_eq!(etcd.transact(&[Condition::ChangedAt("/t/a", revision)], &[Delete("/t/a")]).await, Ok(None));

    let mut watch = etcd.watch("/t/");
    until_it_shows(&mut watch, &["/t/a"]).await;
    let lease = etcd.grant(Duration::from_secs(600)).await.unwrap();
    etcd.transact(&[], &[PutLeased("/t/b", b"", lease)]).await.unwrap();
    until_it_shows(&mut watch, &["/t/a", "/t/b"]).await;
    assert_eq!(etcd.renew(lease).await, Ok(true));
    etcd.revoke(lease).await.unwrap();
    assert_eq!(etcd.renew(lease).await, Ok(false));
    until_it_shows(&mut watch, &["/t/a"]).await;

    // The restart forgets the login, and the compaction the watch's place.
    cluster.stop();
    cluster.start_again();
    cluster.ctl(&["put", "/t/c", "1"]);
    cluster.ctl(&["put", "/t/d", "1"]);
    cluster.ctl(&["compact", &(watch.revision() + 2).to_string()]);
    until_it_shows(&mut watch, &["/t/a", "/t/c", "/t/d"]).await;
    assert!(etcd.list_with_position("/t/").await.unwrap().1.unwrap().index > watch.revision());

    for (login, key, cause) in [
        (Some(("app", "wrong")), "/t/a", "coordinator-password is wrong"),
        (None, "/t/a", "needs coordinator-user"),
        (Some(("app", "secret")), "/other/a", "needs to read and write"),
    ] {
        let error = client(&url, login).get(key).await.unwrap_err();
        assert!(matches!(&error, Error::Denied(text) if text.contains(cause)), "{error}");
    }
    let error = client(&format!("etcd://127.0.0.1:{}/t", dead.number), None).get("/t/a").await.unwrap_err();
    assert!(error.to_string().contains(&format!("127.0.0.1:{}: Connection refused", dead.number)), "{error}");
}
