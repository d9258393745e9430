//! Java's key stores and trust stores, as PEM. Like Java, we tell JKS from PKCS#12 by the content, whatever type is given.
//!
//! JKS is read here, since the crate for it would add 48 others. Its layout is that of `sun.security.provider.JavaKeyStore`.

use std::{
    fs,
    sync::{LazyLock, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Buf;
use openssl::{
    pkcs12::Pkcs12,
    pkey::{PKey, Private},
    provider::Provider,
    sha::sha1,
    x509::X509,
};
use regex::Regex;

use crate::secret::Secret;

const JKS: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;

pub enum Source {
    File(String),
    /// PEM, from the settings themselves.
    Inline(Vec<Secret>),
}

pub struct Store {
    /// The key that gave it, for errors.
    pub name: String,
    pub source: Source,
    pub password: Option<Secret>,
    pub key_password: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Trusted,
    Chain,
    Key,
}

#[derive(Default)]
struct Contents {
    key: Option<PKey<Private>>,
    /// It begins with the key's own certificate.
    chain: Vec<X509>,
    trusted: Vec<X509>,
}

type Inputs = (Vec<u8>, Option<String>, Option<String>);

impl Store {
    /// Each part as PEM. The store is read at each use, so that it can be replaced, and opened again only if it has changed.
    pub fn parts<const N: usize>(self, parts: [Part; N]) -> [Secret; N] {
        let last = Mutex::new(None::<(Inputs, Result<[String; N], String>)>);
        let all = std::sync::Arc::new(move || {
            let inputs = self.inputs().map_err(|cause| format!("{}: {cause}", self.name))?;
            let mut last = last.lock().expect("a panic ends the process");
            last.take_if(|(before, _)| *before != inputs);
            let (_, result) = last.get_or_insert_with(|| {
                let result = open(&inputs, parts).map_err(|cause| format!("{}: {cause}", self.name));
                (inputs, result)
            });
            result.clone()
        });
        std::array::from_fn(|index| {
            let all = all.clone();
            Secret::computed(move || all().map(|mut texts| std::mem::take(&mut texts[index])))
        })
    }

    fn inputs(&self) -> Result<Inputs, String> {
        let bytes = match &self.source {
            Source::File(path) => fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?,
            Source::Inline(texts) => texts.iter().map(Secret::read).collect::<Result<String, _>>()?.into(),
        };
        let [password, key_password] =
            [&self.password, &self.key_password].map(|it| it.as_ref().map(Secret::read).transpose());
        Ok((bytes, password?, key_password?))
    }
}

fn open<const N: usize>((bytes, password, key_password): &Inputs, parts: [Part; N]) -> Result<[String; N], String> {
    let key_password =
        parts.contains(&Part::Key).then(|| key_password.as_ref().or(password.as_ref()).map_or("", |it| it));
    let contents = match bytes.first() {
        _ if bytes.starts_with(&JKS) => jks(bytes, password.as_deref(), key_password)?,
        Some(0x30) if !bytes.is_ascii() => pkcs12(bytes, password.as_deref().unwrap_or_default())?,
        _ => pem(&String::from_utf8_lossy(bytes), key_password)?,
    };
    let mut texts = std::array::from_fn(|_| String::new());
    for (text, part) in texts.iter_mut().zip(parts) {
        let (blocks, what): (Result<Vec<_>, _>, _) = match part {
            Part::Trusted => (contents.trusted.iter().map(|it| it.to_pem()).collect(), "certificate"),
            Part::Chain => (contents.chain.iter().map(|it| it.to_pem()).collect(), "certificate of a private key"),
            Part::Key => (contents.key.iter().map(|it| it.private_key_to_pem_pkcs8()).collect(), "private key"),
        };
        *text = String::from_utf8_lossy(&blocks.map_err(|error| error.to_string())?.concat()).into();
        if text.is_empty() {
            return Err(format!("it holds no {what}; give a store in JKS, PKCS#12 or PEM that does"));
        }
    }
    Ok(texts)
}

fn pkcs12(bytes: &[u8], password: &str) -> Result<Contents, String> {
    // Java 8 encrypts with RC2, which OpenSSL 3 has only there.
    let _legacy = Provider::try_load(None, "legacy", true);
    let store = Pkcs12::from_der(bytes).map_err(|_| "it is not a store in JKS, PKCS#12 or PEM")?;
    if password.contains('\0') {
        return Err("its password has a NUL in it".into());
    }
    let store = store.parse2(password).map_err(|error| {
        let reason = error.errors().first().and_then(|it| it.reason()).unwrap_or_default();
        format!("it cannot be opened ({reason}); check its password, which must be that of its key too, and in which a Java file has each \\ twice")
    })?;
    let chain: Vec<_> = store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect();
    Ok(Contents { key: store.pkey, trusted: chain.clone(), chain })
}

/// Continued lines in Java's files leave no line breaks, which OpenSSL needs. So the blocks are taken apart here.
fn pem(text: &str, key_password: Option<&str>) -> Result<Contents, String> {
    static BLOCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"-+BEGIN ([A-Z ]+)-+([A-Za-z0-9+/=\s]*)-+END").expect("it is valid"));
    let mut contents = Contents::default();
    for (_, [label, body]) in BLOCK.captures_iter(text).map(|found| found.extract()) {
        let damaged = || format!("its {} is damaged", label.to_lowercase());
        let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| damaged())?;
        match (label, key_password) {
            ("CERTIFICATE", _) => contents.chain.push(X509::from_der(&der).map_err(|_| damaged())?),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                let key = PKey::private_key_from_pkcs8_passphrase(&der, password.replace('\0', "").as_bytes());
                contents.key = Some(key.map_err(|_| "its key cannot be opened; check ssl.key.password")?);
            }
            (_, Some(_)) if label.ends_with("PRIVATE KEY") => {
                contents.key = Some(PKey::private_key_from_der(&der).map_err(|_| damaged())?);
            }
            _ => {}
        }
    }
    Ok(Contents { trusted: contents.chain.clone(), ..contents })
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// With no password, Java reads the certificates unchecked too. The first key counts.
fn jks(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Contents, String> {
    let damaged = || "the JKS store is damaged".to_owned();
    let (body, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or_else(damaged)?;
    if password.is_some_and(|password| sha1(&[&utf16(password), &b"Mighty Aphrodite"[..], body].concat()) != *digest) {
        return Err("its password is wrong, or the store is damaged".into());
    }
    let mut contents = Contents::default();
    for (sealed_key, chain) in jks_entries(body).ok_or_else(damaged)? {
        contents.trusted.extend(chain.first().cloned());
        if let Some((sealed, password)) = sealed_key.zip(key_password).filter(|_| contents.key.is_none()) {
            contents.key = Some(unseal(sealed, password).ok_or("its key cannot be opened; check ssl.key.password")?);
            contents.chain = chain;
        }
    }
    Ok(contents)
}

/// A sealed key with its chain, or a trusted certificate alone.
type JksEntry<'a> = (Option<&'a [u8]>, Vec<X509>);

fn jks_entries(mut input: &[u8]) -> Option<Vec<JksEntry<'_>>> {
    fn sized<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
        let length = input.try_get_uint(length_bytes).ok()?;
        input.split_off(..usize::try_from(length).ok()?)
    }
    let [_magic, version, count] = [(); 3].map(|()| input.try_get_u32().unwrap_or(0));
    let entry = |_| {
        let (has_key, _alias, _time) = (input.try_get_u32().ok()? == 1, sized(&mut input, 2)?, input.split_off(..8)?);
        let (key, certificates) =
            if has_key { (Some(sized(&mut input, 4)?), input.try_get_u32().ok()?) } else { (None, 1) };
        let certificate = |_| {
            let _kind = if version == 2 { sized(&mut input, 2)? } else { &[] };
            X509::from_der(sized(&mut input, 4)?).ok()
        };
        Some((key, (0..certificates).map(certificate).collect::<Option<_>>()?))
    };
    (0..count).map(entry).collect()
}

/// The key is XORed with a chain of digests of the password, between a salt and a digest of the result.
fn unseal(der: &[u8], password: &str) -> Option<PKey<Private>> {
    /// The content of the DER element that `input` begins with.
    fn element<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = match input.try_get_u16().ok()? as u8 {
            short @ ..=0x7f => short.into(),
            long @ 0x81..=0x84 => input.try_get_uint((long & 0x7f).into()).ok()?,
            _ => return None,
        };
        input.split_off(..length as usize)
    }
    let mut info = element(&mut { der })?;
    let (_algorithm, sealed) = (element(&mut info)?, element(&mut info)?);
    let (salt, rest) = sealed.split_first_chunk::<DIGEST_BYTES>()?;
    let ((cipher, check), password) = (rest.split_last_chunk::<DIGEST_BYTES>()?, utf16(password));
    let pad = std::iter::successors(Some(*salt), |last| Some(sha1(&[&password[..], last].concat()))).skip(1).flatten();
    let plain: Vec<_> = cipher.iter().zip(pad).map(|(byte, pad)| byte ^ pad).collect();
    (sha1(&[&password[..], &plain].concat()) == *check).then(|| PKey::private_key_from_pkcs8(&plain).ok())?
}
