//! HTTP to one remote server, with the credentials that the agent never sees.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HOST, LOCATION, USER_AGENT},
};
use http_body_util::Full;
use hyper::body::Incoming;
use miette::IntoDiagnostic;
use url::{Position, Url};
use warden_config::vault::Leased;
use warden_model::Secret;
use warden_oauth::{Subject, TokenSource};
use warden_wire::headers::{EVENT_STREAM, JSON};

use super::{Dialer, Failure, leased, pool::Pool};
use crate::identity::SignIn;

pub struct Remote {
    pub url: Url,
    uri: Uri,
    /// Where the server turned out to be.
    settled: OnceLock<Uri>,
    pool: Pool,
    /// Every request's headers start from these. None of the caller's are passed on.
    headers: HeaderMap,
    tokens: Option<TokenSource>,
    name: String,
    leased: Leased,
}

impl Remote {
    pub fn new(name: &str, settings: &warden_config::Remote) -> miette::Result<Self> {
        let url = settings.url.clone();
        let mut headers = HeaderMap::new();
        headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].parse().into_diagnostic()?);
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("warden/", env!("CARGO_PKG_VERSION"))));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        for (name, value) in &settings.headers {
            headers.insert(name.parse::<HeaderName>().into_diagnostic()?, value.expose().parse().into_diagnostic()?);
        }

        let tokens = settings.oauth.as_ref().map(|oauth| TokenSource::new(oauth, &url, settings.ca_file.as_deref()));
        let uri = url[..Position::AfterQuery].parse().into_diagnostic()?;
        Ok(Self {
            pool: Pool::new(&uri, settings.ca_file.as_deref())?,
            url,
            uri,
            settled: OnceLock::new(),
            headers,
            name: name.to_owned(),
            leased: settings.leased.clone(),
            tokens,
        })
    }

    pub fn post(&self, message: String) -> Request<Full<Bytes>> {
        let mut request = self.request(Method::POST, message.into(), "application/json, text/event-stream");
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        request
    }

    pub fn get(&self) -> Request<Full<Bytes>> {
        self.request(Method::GET, Bytes::new(), EVENT_STREAM)
    }

    pub fn delete(&self) -> Request<Full<Bytes>> {
        self.request(Method::DELETE, Bytes::new(), JSON)
    }

    /// With no `sign_in`, the request is Warden's own.
    pub async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        sign_in: Option<&Arc<SignIn>>,
    ) -> Result<Response<Incoming>, Failure> {
        if !self.leased.is_empty() {
            Box::pin(self.add_leased(request.headers_mut(), sign_in)).await?;
        }
        let mut token = None;
        if let Some(source) = &self.tokens {
            let secret = token.insert(Box::pin(access_token(source, sign_in)).await?);
            request
                .headers_mut()
                .insert(AUTHORIZATION, format!("Bearer {}", secret.expose()).parse().map_err(Failure::unreachable)?);
        }
        let response = match self.settled.get() {
            Some(_) => self.pool.request(request).await?,
            None => Box::pin(self.first_contact(request)).await?,
        };
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some((source, token)) = self.tokens.as_ref().zip(token)
        {
            source.reject(&token);
            return Err(Failure::Stale);
        }
        if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Failure::lost("it compressed its answer, though Warden asked it not to"));
        }
        Ok(response)
    }

    async fn add_leased(&self, headers: &mut HeaderMap, sign_in: Option<&Arc<SignIn>>) -> Result<(), Failure> {
        let drawn = leased::draw(&self.name, &self.leased, sign_in).await?;
        for (name, value) in self.leased.fill(&drawn.values).unwrap_or_default() {
            let unfit =
                || Failure::Unreachable(format!("what Vault leased for its header `{name}` cannot stand in one"));
            headers
                .insert(name.parse::<HeaderName>().map_err(|_| unfit())?, value.expose().parse().map_err(|_| unfit())?);
        }
        Ok(())
    }

    /// Frameworks often move `/mcp` to `/mcp/`. Only a redirect that says that nothing was done, and that keeps the
    /// credentials at the same origin, is followed.
    async fn first_contact(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let response = self.pool.request(request.clone()).await?;
        let location = response.headers().get(LOCATION).filter(|_| matches!(response.status().as_u16(), 307 | 308));
        let moved = location.and_then(|location| self.url.join(location.to_str().ok()?).ok());
        let Some(moved) = moved
            .filter(|moved| moved.origin() == self.url.origin())
            .and_then(|moved| moved.as_str().parse::<Uri>().ok())
        else {
            if response.status().is_success() {
                self.settled.get_or_init(|| self.uri.clone());
            }
            return Ok(response);
        };
        *request.uri_mut() = self.settled.get_or_init(|| moved).clone();
        self.pool.request(request).await
    }

    fn request(&self, method: Method, body: Bytes, accept: &'static str) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.settled.get().unwrap_or(&self.uri).clone());
        let headers = request.headers_mut();
        headers.reserve(self.headers.len() + 6);
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        request
    }
}

impl super::Link {
    /// The OAuth tokens that its requests may have carried.
    pub fn access_tokens(&self) -> Vec<Secret> {
        let (Dialer::Streamable(remote) | Dialer::HttpSse(remote)) = &self.upstream.dialer else { return Vec::new() };
        let Some(source) = &remote.tokens else { return Vec::new() };
        let sign_in = self.hello.sign_in.as_ref();
        let jwt = sign_in.and_then(|sign_in| sign_in.jwt.lock().clone());
        source.recent_tokens(sign_in.and_then(|sign_in| subject(sign_in, jwt.as_ref())))
    }
}

async fn access_token(source: &TokenSource, sign_in: Option<&Arc<SignIn>>) -> Result<Secret, Failure> {
    let Some(sign_in) = sign_in else { return source.gateway_token().await.map_err(Failure::unreachable) };
    let jwt = sign_in.jwt.lock().clone();
    source.token(subject(sign_in, jwt.as_ref())).await.map_err(Failure::unreachable)
}

fn subject<'a>(sign_in: &'a SignIn, jwt: Option<&'a Secret>) -> Option<Subject<'a>> {
    let user = sign_in.identity.user.as_ref()?;
    Some(Subject { issuer: &user.issuer, user: &user.name, agent: &sign_in.identity.agent, token: jwt?.expose() })
}
