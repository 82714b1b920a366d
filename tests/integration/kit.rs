//! The provider kit as a `tower::Service`.

#[path = "../../examples/provider/shop.rs"]
mod shop;

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tower::ServiceExt;
use ucp::kit::{Deleted, Provider, Request, Service, Written};
use ucp::{ApiError, Manifest, Resource};

use crate::eventually;
use crate::harness::*;
use shop::Shop;

const SECRET: &str = "the-token-of-the-provider";

fn cart() -> String {
    format!("{G}/providers/Acme.Shop/carts/c1")
}

async fn serve(application: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(application.clone());
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    url
}

#[tokio::test]
async fn a_provider_nested_in_an_axum_application_keeps_the_contract() {
    let stage = Stage::new().await;
    let own_routes = Router::new().route("/health", axum::routing::get(async || "{}"));
    let url = serve(own_routes.nest_service("/shop", Service::new(Shop::default(), SECRET))).await;
    let client = stage.ucp.api.client();
    for manifest in Manifest::parse(shop::MANIFEST).unwrap() {
        let manifest = Manifest { token: Some(SECRET.into()), ..manifest.at(&format!("{url}/shop")) };
        client.register(&manifest, &[]).await.unwrap();
    }

    let order = format!("{G}/providers/Acme.Shop/orders/o1").parse().unwrap();
    let findings = client.check_provider(&order, VERSION, &json!({})).await.unwrap();
    assert!(findings.len() > 10 && findings.iter().all(|finding| finding.breach.is_none()), "{findings:#?}");

    let stranger = Api::new(&url).anonymous();
    stranger.get("/health").await.is(200);
    stranger.get(format!("/shop{}", cart())).await.refused(401, "InvalidProviderToken");
}

#[tokio::test]
async fn the_token_and_the_size_are_checked_for_any_type_of_body() {
    let service = Service::new(Shop::default(), SECRET);
    let put = async |token: &str, text: &str| {
        let body = Full::new(VecDeque::from(text.as_bytes().to_vec()));
        let request = http::Request::put(cart()).header("authorization", format!("Bearer {token}"));
        service.clone().oneshot(request.body(body).unwrap()).await.unwrap().status()
    };
    assert_eq!(put("wrong", "{}").await, 401);
    assert_eq!(put(SECRET, &" ".repeat((4 << 20) + 1)).await, 413);
    assert_eq!(put(SECRET, "{}").await, 201);
}

/// A shop whose writes stop halfway until they are released.
#[derive(Default)]
struct Pausing {
    shop: Shop,
    begun: Notify,
    released: Notify,
}

impl Provider for Pausing {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        self.shop.get(request).await
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        self.shop.list(request, after, limit).await
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        self.begun.notify_one();
        self.released.notified().await;
        self.shop.put(request).await
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        self.shop.delete(request).await
    }
}

#[tokio::test]
async fn a_write_ends_although_its_caller_has_gone() {
    let provider = Arc::new(Pausing::default());
    let application = Router::new().fallback_service(Service::<Pausing>::without_token(provider.clone()));
    let bystander = Api::new(&serve(application.clone()).await);

    let request = http::Request::put(cart()).body("{}".to_owned()).unwrap();
    let caller = tokio::spawn(application.oneshot(request));
    provider.begun.notified().await;
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());
    bystander.get(cart()).await.is(404);

    provider.released.notify_one();
    eventually!(bystander.get(cart()).await.status == 200, "the write was dropped");
}
